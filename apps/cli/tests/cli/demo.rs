//! What `keyweir demo` refuses. The tests of the page, in `apps/cli/web`, run it.

use crate::program::Folder;

#[test]
fn a_demo_that_cannot_run_says_why() {
    let folder = Folder::with("names.csv", "first,last\nAda,Lovelace\n");
    for (arguments, words) in [
        ("--trades missing.csv", "--trades missing.csv doesn't exist"),
        ("--trades .", "is not a plain file"),
        ("--trades names.csv", "Its first row is"),
        ("--trades names.csv --speed 0", "from 0.001"),
        ("--trades names.csv --interval 5ms", "from 1s to 1w"),
        ("--speed 5", "--trades"),
    ] {
        folder.run(&format!("demo --listen 127.0.0.1:0 {arguments}")).fails(2, words);
    }
}
