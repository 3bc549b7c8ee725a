//! `--verify`: a throwaway run on exactly what an apply would write.

use std::io::{self, Read, Write};
use std::sync::mpsc::Sender;

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_policy::Policy;

use super::apply::ApplyRequest;
use super::{Applied, HeldBack, Verdict};
use crate::selection::inherit::ApplyTerms;
use crate::{Control, Launcher, Options, Request, Stdio};

/// How often the check is run if the files that it covers change under it.
const ATTEMPTS: usize = 3;
const KEPT_OUTPUT_BYTES: usize = 8 << 10;

/// A check that the merged result must pass before it is written.
#[derive(Clone, Debug, Default)]
pub struct Verify {
    /// For `sh -c`.
    pub command: String,
    /// The check's grants, which each run must have had too. It gets the runs' folders and limits.
    pub options: Options,
    /// As [`Request::ceilings`].
    pub ceilings: Vec<(String, Policy)>,
    /// Gets what the check prints, as it prints it.
    pub echo: Option<fn(&[u8])>,
    /// Gets the control of each check as it starts, so that another thread can stop it.
    pub started: Option<Sender<Control>>,
}

impl Launcher {
    pub(super) fn verify_and_apply(
        &self,
        mut terms: ApplyRequest,
        verify: &Verify,
        out: &mut dyn Write,
    ) -> Result<Verdict> {
        for _ in 0..ATTEMPTS {
            let mut dry = ApplyRequest { checked: None, ..terms.clone() };
            dry.apply.dry_run = true;
            dry.apply.readable = true;
            let planned = match self.perform(dry, &mut io::sink())? {
                Verdict::Applied(planned) => planned,
                held => return Ok(held),
            };
            if let Some(held) = self.check(&terms, &planned, verify)? {
                return Ok(Verdict::HeldBack(held));
            }
            (terms.apply.runs, terms.checked) = (planned.runs, Some(planned.fingerprint));
            match self.perform(terms.clone(), out)? {
                Verdict::HeldBack(HeldBack::Moved) => {}
                verdict => return Ok(verdict),
            }
        }
        Ok(Verdict::HeldBack(HeldBack::Moved))
    }

    fn check(
        &self,
        terms: &ApplyRequest,
        planned: &Applied,
        verify: &Verify,
    ) -> Result<Option<HeldBack>> {
        let runs =
            planned.runs.iter().map(|run| self.show(Some(run))).collect::<Result<Vec<_>>>()?;
        let request = Request::new(["sh", "-c", &verify.command])?;
        let mut request = request.with_options(verify.options.clone()).checking(&runs);
        request.ceilings = verify.ceilings.clone();
        request.terms =
            Some(ApplyTerms { scope: terms.scope.clone(), strategy: terms.apply.strategy() });

        let (mut reader, writer) = io::pipe().cannot("start the check")?;
        let stdout = Some(writer.try_clone().cannot("start the check")?.into());
        let running =
            self.start(request, Stdio { stdout, stderr: Some(writer.into()), ..Stdio::default() })?;
        if let Some(started) = &verify.started {
            let _ = started.send(running.control());
        }
        let (mut output, mut chunk) = (Vec::new(), [0; 4096]);
        while let Ok(length @ 1..) = reader.read(&mut chunk) {
            if let Some(echo) = verify.echo {
                echo(&chunk[..length]);
            }
            output.extend(&chunk[..length]);
            output.drain(..output.len().saturating_sub(KEPT_OUTPUT_BYTES));
        }
        let report = running.wait()?;
        Ok((!report.succeeded()).then(|| HeldBack::Check {
            command: verify.command.clone(),
            status: report.exit_status(),
            output: String::from_utf8_lossy(&output).into(),
        }))
    }
}
