use std::{env, process::ExitCode};

fn main() -> ExitCode {
    awr::main(env::args_os()).into()
}
