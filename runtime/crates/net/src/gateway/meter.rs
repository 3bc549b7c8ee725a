//! Counts the tokens of one model request from the provider's own reply.

use subjail_base::Tokens;

use super::route::{Dialect, EventKind};
use crate::Account;

const BYTES_PER_TOKEN: usize = 4;

/// Charges once: the usage that the provider states or, failing that, an estimate.
pub(super) struct Meter<'a> {
    /// `None` once charged, and for a request that is free.
    account: Option<&'a dyn Account>,
    dialect: &'a dyn Dialect,
    stated: Tokens,
    request_bytes: usize,
    /// What has arrived since the model began to answer.
    output_bytes: usize,
}

impl<'a> Meter<'a> {
    pub fn new(
        account: Option<&'a dyn Account>,
        dialect: &'a dyn Dialect,
        request_bytes: usize,
    ) -> Self {
        Self { account, dialect, stated: Tokens::default(), request_bytes, output_bytes: 0 }
    }

    /// Reads the JSON of one event, or of a reply that is not streamed.
    pub fn read(&mut self, json: &[u8]) -> EventKind {
        let reading = self.dialect.read_event(json, &mut self.stated);
        if reading.kind == EventKind::Output {
            self.output_bytes += json.len();
        }
        if let Some(account) = self.account.take_if(|_| reading.has_final_usage) {
            account.charge(self.stated);
        }
        reading.kind
    }

    /// The provider has had its say. If the model never began to answer, nothing is owed.
    pub fn finish(mut self) {
        self.account.take_if(|_| self.output_bytes == 0);
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        let estimate = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let mut tokens = Tokens { output_tokens: estimate(self.output_bytes), ..self.stated };
        if tokens.input_tokens == 0 {
            tokens.input_tokens = estimate(self.request_bytes);
        }
        self.account.into_iter().for_each(|account| account.charge(tokens));
    }
}
