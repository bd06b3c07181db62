//! The C interface. `rollcall.h` is made from these files, with their doc comments.
//!
//! Pointers arrive as `Option<&T>` and `Option<Box<T>>`, which C sees as pointers that may be NULL.
#![allow(unsafe_code, reason = "exported names, and C's strings")]
#![allow(
    clippy::missing_safety_doc,
    reason = "the header's first lines hold for every function"
)]

mod boundary;
mod cluster;
mod placement;
mod request;
mod survey;

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn the_header_is_what_the_source_makes() {
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let bindings = cbindgen::Builder::new()
            .with_config(cbindgen::Config::from_root_or_default(package))
            .with_src(package.join("src/lib.rs"))
            .generate()
            .unwrap();
        let mut generated = Vec::new();
        bindings.write(&mut generated);

        let header = package.join("rollcall.h");
        if std::env::var_os("ROLLCALL_BLESS").is_some() {
            std::fs::write(&header, &generated).unwrap();
        }
        assert!(
            std::fs::read(header).unwrap() == generated,
            "run ROLLCALL_BLESS=1 cargo test -p rollcall-c"
        );
    }
}
