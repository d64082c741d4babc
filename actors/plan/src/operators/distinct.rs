use std::fmt;
use std::time::Duration;

use keyweir_behaviours::expression::Slots;
use keyweir_state::Span;
use serde::{Deserialize, Serialize};

use super::{KeyColumns, OperatorDefinition, OperatorKind, StageType, StatePart, clause, require_name};
use crate::TableTime;
use crate::{Demand, Schema, SpannedError};

pub(super) const TYPE: StageType = StageType {
    name: "distinct",
    keys: &["key", "within"],
    read: |section, _| {
        let (key, within) = (KeyColumns::required(section)?, section.duration("within")?);
        require_name(section)?;
        Ok(OperatorKind::Distinct(DistinctOperator { key, within, slots: Slots::default() }))
    },
};

/// Passes on the first row of each key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DistinctOperator {
    /// Its key.
    pub key: KeyColumns,
    /// How long a key is remembered, if not for ever.
    pub within: Option<Duration>,
    /// Where the fields of a row that waits are stored.
    pub slots: Slots,
}

impl OperatorDefinition for DistinctOperator {
    fn type_name(&self) -> &str {
        TYPE.name
    }

    fn demand(&self, of_output: &Demand) -> Demand {
        self.key.demand().and(of_output)
    }

    fn output(&self, input: &Schema) -> Result<Schema, SpannedError> {
        self.key.bind(&input.layout).map(|_| input.clone())
    }

    fn time(&self, input: &TableTime) -> TableTime {
        input.clone()
    }

    fn state(&self) -> Vec<StatePart> {
        vec![StatePart::new(&(&self.key, self.within), format!("the keys that it has seen, {self}"))]
    }
}

impl fmt::Display for DistinctOperator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.key, clause("within", self.within.map(Span::from)))
    }
}
