//! Gives the library its soname.

fn main() {
    // The number changes only if a program that was linked before would break.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librollcall.so.0");
    // Its threads may outlast a dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // rpmlint asks for the old table of symbols too.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--hash-style=both");
}
