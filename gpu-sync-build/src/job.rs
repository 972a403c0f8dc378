//! Running compiler commands, unless their output is already up to date.
//!
//! Cargo runs a build script again as a whole when any input changes. A script builds many
//! images, so each keeps a stamp of what it was last built from.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use crate::{Error, cargo, dependency_file};

/// The commands that make one file.
#[derive(Debug)]
pub(crate) struct Job {
    /// Where the commands run, and so where relative paths start.
    pub(crate) root: PathBuf,
    pub(crate) commands: Vec<Command>,
    /// The Makefile rules in which the commands list what they read.
    pub(crate) dependency_files: Vec<PathBuf>,
    /// The file that they make. The job's own records go beside it.
    pub(crate) product: PathBuf,
}

impl Job {
    /// Brings the product up to date, and tells Cargo its inputs and the compiler's warnings.
    pub(crate) fn run(&mut self) -> Result<(), Error> {
        if !self.is_up_to_date() {
            self.rebuild()?;
        }
        self.inputs()?.iter().for_each(|input| cargo::watch_file(input));
        cargo::warn(&read(&self.warnings_file())?);
        Ok(())
    }

    fn is_up_to_date(&self) -> bool {
        self.product.is_file()
            && read(&self.stamp_file())
                .is_ok_and(|recorded| self.stamp(SystemTime::now()) == Some(recorded))
    }

    fn rebuild(&mut self) -> Result<(), Error> {
        // A build that fails or is interrupted must not leave a valid stamp.
        write(&self.stamp_file(), "")?;
        let started = SystemTime::now();
        let warnings = self
            .commands
            .iter_mut()
            .map(|command| execute(command, &self.root))
            .collect::<Result<String, _>>()?;
        write(&self.warnings_file(), &warnings)?;
        write(&self.stamp_file(), &self.stamp(started).unwrap_or_default())
    }

    /// Describes the commands and the state of their inputs. There is no stamp if an input is
    /// gone, or changed after `time`: the compiler may have read it before the change.
    fn stamp(&self, time: SystemTime) -> Option<String> {
        let commands = self.commands.iter().map(|command| {
            let arguments: Vec<_> = command.get_args().collect();
            let variables: Vec<_> = command.get_envs().collect();
            Some(format!("{:?} {arguments:?} {variables:?}\n", command.get_program()))
        });
        let inputs = self.inputs().ok()?.into_iter().map(|input| {
            let metadata = fs::metadata(&input).ok()?;
            let modified = metadata.modified().ok().filter(|&modified| modified <= time)?;
            Some(format!("{input:?} {} {modified:?}\n", metadata.len()))
        });
        commands.chain(inputs).collect()
    }

    /// The compilers, and all that they read in the last build.
    fn inputs(&self) -> Result<BTreeSet<PathBuf>, Error> {
        let mut inputs: BTreeSet<_> =
            self.commands.iter().map(|command| command.get_program().into()).collect();
        for file in &self.dependency_files {
            let paths = dependency_file::parse(&read(file)?);
            inputs.extend(paths.iter().map(|path| self.root.join(path)));
        }
        Ok(inputs)
    }

    fn stamp_file(&self) -> PathBuf {
        self.product.with_extension("stamp")
    }

    fn warnings_file(&self) -> PathBuf {
        self.product.with_extension("warnings")
    }
}

/// Runs `command` in `root`, and returns all that it printed.
fn execute(command: &mut Command, root: &Path) -> Result<String, Error> {
    let program = PathBuf::from(command.get_program());
    let finished = command.current_dir(root).output().map_err(Error::io("run", &program))?;
    let output = String::from_utf8_lossy(&[finished.stdout, finished.stderr].concat()).into_owned();
    if finished.status.success() {
        return Ok(output);
    }
    let command = format!("{command:?}");
    Err(Error::Compiler { program, command, status: finished.status, output })
}

fn read(path: &Path) -> Result<String, Error> {
    let bytes = fs::read(path).map_err(Error::io("read", path))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn write(path: &Path, text: &str) -> Result<(), Error> {
    fs::write(path, text).map_err(Error::io("write", path))
}
