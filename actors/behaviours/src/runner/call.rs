use keyweir_state::codec::{self, CodecError};
use serde::{Deserialize, Serialize};

use crate::{Behaviour, Context, Reject, Timer};

/// One of a behaviour's methods, with its argument still encoded. The order of the variants is part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Call<'a> {
    Event(&'a [u8]),
    Partial(&'a [u8]),
    Timer(Timer),
    End,
    Restate,
}

impl Call<'_> {
    #[inline(always)]
    pub fn make<B: Behaviour>(
        self,
        behaviour: &B,
        context: &mut Context<'_, B::State, B::Output>,
    ) -> Result<Result<(), Reject>, CodecError> {
        match self {
            Self::Event(event) => codec::decode(event).map(|event| behaviour.on_event(event, context)),
            Self::Partial(partial) => codec::decode(partial).map(|partial| behaviour.on_partial(partial, context)),
            Self::Timer(timer) => Ok(behaviour.on_timer(timer, context)),
            Self::Restate => {
                behaviour.on_restate(context);
                Ok(Ok(()))
            }
            Self::End => Ok(behaviour.on_end(context)),
        }
    }
}
