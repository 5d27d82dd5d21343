//! Prints this machine's peak operations a second in each precision, as JSON, for `scripts/bench`.

use awr_kernels::{Precision, peak};

fn main() {
    let field = |precision| format!("\"{precision}\": {:.0}", peak(precision));
    println!(
        "{{{}}}",
        [Precision::F32, Precision::Bf16, Precision::Int16, Precision::Int8].map(field).join(", ")
    );
}
