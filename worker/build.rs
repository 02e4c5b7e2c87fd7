//! Links release builds by `layout.ld`. A worker runs a thirtieth of its code, and would otherwise
//! fault in pages from all over the binary.

use std::{env, path::Path, process::Command};

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    if variable("PROFILE") == "release"
        && variable("TARGET") == TARGET
        && flags.contains("symbol-mangling-version=v0")
        && links_with_lld(&flags)
    {
        println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", variable("CARGO_MANIFEST_DIR"));
    }
}

/// GNU ld takes many minutes over the script. Rust uses lld for this target if it came with one.
fn links_with_lld(flags: &str) -> bool {
    let is_chosen = !variable("RUSTC_LINKER").is_empty() || flags.contains("link");
    let sysroot = Command::new(variable("RUSTC")).arg("--print=sysroot").output();
    !is_chosen
        && sysroot.is_ok_and(|sysroot| {
            let sysroot = String::from_utf8_lossy(&sysroot.stdout);
            Path::new(sysroot.trim()).join(format!("lib/rustlib/{TARGET}/bin/gcc-ld")).exists()
        })
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
