//! The console's files are built into the program, so a change to one must rebuild it.

fn main() {
    println!("cargo:rerun-if-changed=console/page");
}
