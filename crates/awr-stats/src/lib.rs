//! Summary statistics, intervals, the bootstrap, and the comparison of policies from a sheet of trials.

pub mod bootstrap;
pub mod intervals;
mod ranks;
pub mod sheet;
pub mod standings;
mod summary;

pub use ranks::{roc_auc, spearman};
pub use summary::{Welford, effective_sample_size, mean, quantile, std_dev};
