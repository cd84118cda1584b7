//! Links the binary at a fixed address. Each of its processes would otherwise relocate 1 MiB of tables.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| !features.contains("crt-static")) {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
