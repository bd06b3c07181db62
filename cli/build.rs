//! Links rollcalld with the code that it runs in one piece; see `rollcalld.ld`.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=rollcalld.ld");
    // Not every linker takes such a script. Rust's own does, and so does GNU's.
    let has_other_linker = var("RUSTC_LINKER").is_ok()
        || var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.contains("fuse-ld"));
    if var("PROFILE").as_deref() == Ok("release") && !has_other_linker {
        println!(
            "cargo::rustc-link-arg-bin=rollcalld=-T{}/rollcalld.ld",
            env!("CARGO_MANIFEST_DIR")
        );
    }
}
