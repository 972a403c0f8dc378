//! Running compiler commands, unless their output is already up to date.
//!
//! Cargo runs a build script again as a whole when any input changes. A script builds many
//! images, so each keeps a stamp of what it was last built from.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use crate::{Error, cargo, dependency_file, embed};

/// The commands that make one file.
#[derive(Debug)]
pub(crate) struct BuildStep {
    /// Where the commands run, and so where relative paths start.
    pub(crate) root: PathBuf,
    pub(crate) commands: Vec<Command>,
    /// The compiler behind the commands, if any: nvcc's host compiler.
    pub(crate) inner_compiler: Option<PathBuf>,
    /// Whatever else decides the artifact.
    pub(crate) settings: String,
    /// The Makefile rules in which the commands list what they read.
    pub(crate) dependency_files: Vec<PathBuf>,
    /// The file that they make. The stamp and the saved warnings go beside it.
    pub(crate) artifact: PathBuf,
}

impl BuildStep {
    /// Brings the artifact up to date, and tells Cargo its inputs and the compiler's warnings.
    ///
    /// `execute` runs each command, and returns what it printed. It may change a command in ways that
    /// `settings` describes or that do not affect the artifact.
    pub(crate) fn run(
        &mut self,
        execute: impl FnMut(&mut Command) -> Result<String, Error>,
    ) -> Result<(), Error> {
        if !self.is_up_to_date() {
            self.rebuild(execute)?;
        }
        self.inputs()?.iter().for_each(|input| cargo::watch_file(input));
        cargo::warn(&read(&self.warnings_file())?);
        Ok(())
    }

    fn is_up_to_date(&self) -> bool {
        self.artifact.is_file()
            && read(&self.stamp_file()).is_ok_and(|recorded| {
                self.stamp(self.recipe(), SystemTime::now()) == Some(recorded)
            })
    }

    fn rebuild(
        &mut self,
        mut execute: impl FnMut(&mut Command) -> Result<String, Error>,
    ) -> Result<(), Error> {
        // A build that fails or is interrupted must not leave a valid stamp.
        write(&self.stamp_file(), "")?;
        let recipe = self.recipe();
        let started = SystemTime::now();
        let warnings = self
            .commands
            .iter_mut()
            .map(|command| execute(command.current_dir(&self.root)))
            .collect::<Result<String, _>>()?;
        write(&self.warnings_file(), &warnings)?;
        write(&self.stamp_file(), &self.stamp(recipe, started).unwrap_or_default())
    }

    /// Describes the commands and the settings.
    fn recipe(&self) -> String {
        let describe = |command: &Command| {
            let arguments: Vec<_> = command.get_args().collect();
            let variables: Vec<_> = command.get_envs().collect();
            format!("{:?} {arguments:?} {variables:?}\n", command.get_program())
        };
        self.commands.iter().map(describe).collect::<String>() + &self.settings + "\n"
    }

    /// Adds the state of the inputs to `recipe`. There is no stamp if an input is gone, or changed
    /// after `time`: the compiler may have read it before the change.
    fn stamp(&self, recipe: String, time: SystemTime) -> Option<String> {
        let inputs = self.inputs().ok()?.into_iter().map(|input| {
            let metadata = fs::metadata(&input).ok()?;
            let modified = metadata.modified().ok().filter(|&modified| modified <= time)?;
            // The build script writes such a file anew each time that it runs.
            if cargo::is_generated(&input) {
                return Some(format!("{input:?} {:x}\n", embed::hash(fs::read(&input).ok()?)));
            }
            Some(format!("{input:?} {} {modified:?}\n", metadata.len()))
        });
        Some(recipe + &inputs.collect::<Option<String>>()?)
    }

    /// The compilers, and all that they read in the last build.
    fn inputs(&self) -> Result<BTreeSet<PathBuf>, Error> {
        let mut inputs: BTreeSet<_> =
            self.commands.iter().map(|command| command.get_program().into()).collect();
        inputs.extend(self.inner_compiler.clone());
        for file in &self.dependency_files {
            let paths = dependency_file::parse(&read(file)?);
            inputs.extend(paths.iter().map(|path| self.root.join(path)));
        }
        Ok(inputs)
    }

    fn stamp_file(&self) -> PathBuf {
        self.artifact.with_extension("stamp")
    }

    fn warnings_file(&self) -> PathBuf {
        self.artifact.with_extension("warnings")
    }
}

fn read(path: &Path) -> Result<String, Error> {
    let bytes = fs::read(path).map_err(Error::io("read", path))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn write(path: &Path, text: &str) -> Result<(), Error> {
    fs::write(path, text).map_err(Error::io("write", path))
}
