mod cameras;
mod exporting;
mod fixtures;
mod resuming;
mod training;
