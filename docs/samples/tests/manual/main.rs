//! The manual: its samples compile, its kernels match their declarations, and its links lead
//! somewhere.

#![allow(unsafe_code)]

/// A sample that `build.rs` has taken out.
macro_rules! sample {
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/samples/", $name));
    };
}

mod kernels;
mod links;
mod samples;
mod tutorial;

type Test = Result<(), Box<dyn std::error::Error>>;
