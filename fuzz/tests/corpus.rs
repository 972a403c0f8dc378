//! Gives each target the inputs in `seeds/`.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

const HANG: Duration = Duration::from_secs(60);

fn replay(name: &str, target: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
    let paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let bytes = fs::read(&path).unwrap();
        let (done, is_done) = mpsc::channel();
        thread::spawn(move || {
            target(&bytes);
            done.send(())
        });
        assert_eq!(is_done.recv_timeout(HANG), Ok(()), "{}", path.display());
    }
}

macro_rules! targets {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            replay(stringify!($name), gpu_sync_fuzz::$name);
        }
    )*};
}

targets!(admission, calls, image, matrix_market, ptx, report, signature);
