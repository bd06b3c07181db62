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
    #[test]
    fn the_header_is_what_the_source_makes() {
        let (here, mut made) = (std::path::Path::new(env!("CARGO_MANIFEST_DIR")), Vec::new());
        let builder =
            cbindgen::Builder::new().with_config(cbindgen::Config::from_root_or_default(here));
        builder
            .with_src(here.join("src/lib.rs"))
            .generate()
            .unwrap()
            .write(&mut made);
        if std::env::var_os("ROLLCALL_BLESS").is_some() {
            std::fs::write(here.join("rollcall.h"), &made).unwrap();
        }
        let header = std::fs::read(here.join("rollcall.h")).unwrap();
        assert!(
            header == made,
            "run ROLLCALL_BLESS=1 cargo test -p rollcall-c"
        );
    }
}
