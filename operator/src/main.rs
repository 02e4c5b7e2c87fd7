use std::process::ExitCode;

fn main() -> ExitCode {
    procx_operator::main()
}
