fn main() {
    // The compiler knows of the files that are embedded, but not of one that has been added.
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        println!("cargo::rerun-if-changed=console");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
