//! What has been found, as text or as JSON.

use std::fmt;
use std::io::{self, Write};
use std::process::{self, ExitStatus};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A report is complete only if it has reached this step.
pub(crate) const LAST_STEP: &str = "shutting down";

/// Something wrong, or risky.
#[derive(Deserialize, Serialize)]
pub(crate) struct Finding {
    is_problem: bool,
    cause: String,
    remedy: String,
}

#[derive(Deserialize, Serialize)]
pub(crate) enum Entry {
    /// What is done next, as in "starting the driver".
    Step(String),
    Section(String, Value),
    Device(Value),
    /// The outcome of a check of the last device.
    Check(String, bool),
    Finding(Finding),
}

/// Prints each entry at once, as a line of JSON, so that a step that hangs or crashes loses none.
pub(crate) struct Log;

impl Log {
    pub(crate) fn add(&self, entry: Entry) {
        // The driver may have left a line unfinished.
        let line = format!("\n{}\n", json!(entry));
        if io::stdout().write_all(line.as_bytes()).is_err() {
            process::exit(1); // The parent process is gone.
        }
    }

    pub(crate) fn begin(&self, step: impl Into<String>) {
        self.add(Entry::Step(step.into()));
    }

    /// Records something that keeps programs from working.
    pub(crate) fn problem(&self, cause: impl Into<String>, remedy: impl Into<String>) {
        self.add(Entry::Finding(Finding::new(true, cause, remedy)));
    }

    /// Records something that may keep some programs from working.
    pub(crate) fn warning(&self, cause: impl Into<String>, remedy: impl Into<String>) {
        self.add(Entry::Finding(Finding::new(false, cause, remedy)));
    }
}

impl Finding {
    fn new(is_problem: bool, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        let cause = cause.into().lines().collect::<Vec<_>>().join(" ");
        Self { is_problem, cause, remedy: remedy.into() }
    }

    fn severity(&self) -> &'static str {
        if self.is_problem { "problem" } else { "warning" }
    }
}

pub(crate) struct Report {
    step: String,
    sections: Map<String, Value>,
    devices: Vec<Value>,
    findings: Vec<Finding>,
}

impl Report {
    pub(crate) fn new() -> Self {
        let step = "starting the examination".into();
        Self { step, sections: Map::new(), devices: Vec::new(), findings: Vec::new() }
    }

    pub(crate) fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Step(step) => self.step = step,
            Entry::Section(name, facts) => drop(self.sections.insert(name, facts)),
            Entry::Device(facts) => self.devices.push(facts),
            Entry::Check(name, has_passed) => {
                if let Some(device) = self.devices.last_mut() {
                    device["self_test"][name] = if has_passed { "passed" } else { "failed" }.into();
                }
            }
            Entry::Finding(finding) => self.findings.push(finding),
        }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.step == LAST_STEP
    }

    pub(crate) fn timed_out(mut self, limit: Duration) -> Self {
        let remedy = "If the machine is only busy, raise --timeout. Otherwise look for a process \
                      that holds the GPU in `nvidia-smi`, and for Xid errors in `dmesg`";
        let cause = format!("{} had not ended after {limit:?}", self.step);
        self.findings.push(Finding::new(true, cause, remedy));
        self
    }

    pub(crate) fn broken_off(mut self, status: ExitStatus) -> Self {
        let remedy = "If `nvidia-smi` fails too, install the driver again. Otherwise report this, \
                      with any message above";
        let cause = format!("{} broke off with {status}", self.step);
        self.findings.push(Finding::new(true, cause, remedy));
        self
    }

    pub(crate) fn unsupervised(mut self, error: &io::Error) -> Self {
        let cause = format!("a process for the examination could not be run: {error}");
        let remedy = "Check the limits on processes and open files, and that /proc is mounted";
        self.findings.push(Finding::new(true, cause, remedy));
        self
    }

    pub(crate) fn first_problem(&self) -> Option<&str> {
        self.findings
            .iter()
            .find(|finding| finding.is_problem)
            .map(|finding| finding.cause.as_str())
    }

    pub(crate) fn to_json(&self) -> Value {
        let finding = |finding @ Finding { cause, remedy, .. }: &Finding| json!({"severity": finding.severity(), "cause": cause, "remedy": remedy});
        let section = |name| self.sections.get(name);
        json!({
            "ok": self.first_problem().is_none(),
            "environment": section("environment"),
            "driver": section("driver"),
            "toolkit": section("toolkit"),
            "devices": self.devices,
            "findings": Value::from_iter(self.findings.iter().map(finding)),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sections.iter().try_for_each(|(name, facts)| write_fact(f, 0, name, facts))?;
        self.devices.iter().try_for_each(|facts| write_fact(f, 0, "device", facts))?;
        for finding @ Finding { cause, remedy, .. } in &self.findings {
            writeln!(f, "\n{}: {cause}\n remedy: {remedy}", finding.severity())?;
        }
        match self.first_problem() {
            Some(_) => Ok(()),
            None => writeln!(f, "\nno problem found"),
        }
    }
}

fn write_fact(f: &mut fmt::Formatter<'_>, indent: usize, key: &str, value: &Value) -> fmt::Result {
    let is_variable = key.starts_with(char::is_uppercase);
    let label =
        format!("{:indent$}{}", "", if is_variable { key.into() } else { key.replace('_', " ") });
    let text = match value {
        Value::Object(facts) if !facts.is_empty() => {
            writeln!(f, "{label}")?;
            return facts.iter().try_for_each(|(key, value)| write_fact(f, indent + 2, key, value));
        }
        Value::Null | Value::Object(_) => "none".into(),
        Value::Bool(holds) => if *holds { "yes" } else { "no" }.into(),
        Value::String(text) if !is_variable => text.clone(),
        other => other.to_string(),
    };
    writeln!(f, "{label:38} {text}")
}
