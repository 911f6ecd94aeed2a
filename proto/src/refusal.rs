//! Building refusals.

use crate::pb::{Cause, Outcome, QueryReply, Refusal};

impl Cause {
    /// A refusal with a sentence that names the cause.
    pub fn because(self, detail: impl Into<String>) -> Refusal {
        Refusal { details: vec![detail.into()], ..self.into() }
    }
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        Self { cause: cause.into(), ..Self::default() }
    }
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::default() }
    }
}

impl From<Refusal> for QueryReply {
    fn from(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::default() }
    }
}
