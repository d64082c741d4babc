//! Reads one job's connectors: from its file as that is lowered, or from its stored plan.

use keyweir_connectors::Sink;
use keyweir_connectors::format::{Encoding, Syntax};
use keyweir_plan::operators::Role;
use keyweir_plan::settings::Section;
use keyweir_plan::{Catalogue, Plan, SinkFacts, SourceFacts, SpannedError, SpannedErrors, TableType, Types};

use super::sink::{self, SinkConnector};
use super::source::{SourceConnector, SourceInput};
use super::{CONNECTORS, ConnectorType, Connectors, End, OPTIONAL, format};
use crate::Rejected;
use crate::access::{Access, ConnectorContext, Paths, Redacted};

/// A job's connectors, in the order of its plan.
pub(crate) struct JobConnectors {
    pub context: ConnectorContext,
    pub sources: Vec<SourceConnector>,
    pub sinks: Vec<SinkConnector>,
    pub rejects: Option<Redacted<dyn Sink<Rejected>>>,
    replacements: Connectors,
}

impl JobConnectors {
    pub fn new(paths: Paths, access: Access, replacements: Connectors) -> Self {
        let context = ConnectorContext { job: String::new(), paths, secrets: Default::default(), access };
        Self { context, sources: Vec::new(), sinks: Vec::new(), rejects: None, replacements }
    }

    /// Those of a stored plan.
    pub fn of(plan: &Plan, paths: Paths, access: Access, replacements: Connectors) -> Result<Self, SpannedErrors> {
        let (mut connectors, mut flaws) = (Self::new(paths, access, replacements), SpannedErrors::default());
        flaws.note(connectors.begin(&plan.name, &Section::top(&plan.rejects_file)).map_err(|it| it.about("rejects")));
        for (operator, connector) in plan.operators.iter().filter_map(|it| Some((it, it.kind.connector()?))) {
            let (type_name, section) = (&connector.type_name, Section::top(&connector.settings));
            let read = match operator.role {
                Role::Source => connectors.source(type_name, &section).map(drop),
                _ => connectors.sink(type_name, &section).map(drop),
            };
            flaws.note(read.map_err(|it| it.about(&operator.label)));
        }
        flaws.note(connectors.finish());
        flaws.check().map(|()| connectors)
    }

    fn read<T>(
        &mut self,
        end: fn(&ConnectorType) -> &Option<End<T>>,
        name: &str,
        section: &Section<'_>,
    ) -> Result<T, SpannedErrors> {
        let found = CONNECTORS.iter().filter(|it| it.name == name).find_map(|it| end(it).as_ref());
        let missing =
            || SpannedError::new(&section.span, format_args!("this build of Keyweir has no `{name}` connector"));
        (found.ok_or_else(missing)?.read)(section, &mut self.context)
    }
}

impl Catalogue for JobConnectors {
    fn types(&self, role: Role) -> Option<Types> {
        let of = |it: &ConnectorType| match role {
            Role::Source => Some(TableType { name: it.name, keys: it.source.as_ref()?.keys }),
            _ => Some(TableType { name: it.name, keys: it.sink.as_ref()?.keys }),
        };
        let keys = if role == Role::Source { format::KEYS } else { sink::KEYS }.to_vec();
        // These have no sink in any build.
        let unbuilt = OPTIONAL
            .iter()
            .copied()
            .filter(|name| role == Role::Source || !["amqp", "websocket"].contains(name))
            .collect();
        Some(Types { keys, built: CONNECTORS.iter().filter_map(of).collect(), unbuilt })
    }

    fn begin(&mut self, job: &str, top: &Section<'_>) -> Result<(), SpannedErrors> {
        let context = &mut self.context;
        context.job = job.to_owned();
        let replaces = top.flag_or("replace_rejects", !context.paths.is_confined())?;
        let Some(path) = top.text("rejects")? else { return Ok(()) };
        let path = context.expand(&path)?;
        let file = context.output(&path, None)?.replace(replaces).replace_option("replace_rejects = true");
        let file = file.encoding(Encoding::new(Syntax::JsonLines));
        file.path_fields().map_err(|error| path.flaw(context.secrets.conceal_error(error)))?;
        let sink: Box<dyn Sink<Rejected>> = Box::new(file);
        self.rejects = Some(Redacted::new(sink, &context.secrets));
        Ok(())
    }

    fn source(&mut self, type_name: &str, section: &Section<'_>) -> Result<SourceFacts, SpannedErrors> {
        format::check_type(section, type_name, Role::Source)?;
        let mut source = self.read(|it| &it.source, type_name, section)?;
        if !self.replacements.sources.is_empty() {
            source.feed = SourceInput::Connector(self.replacements.sources.remove(0));
        }
        let facts = SourceFacts { is_endless: source.is_endless(), has_changes: source.changes.is_some() };
        self.sources.push(source);
        Ok(facts)
    }

    fn sink(&mut self, type_name: &str, section: &Section<'_>) -> Result<SinkFacts, SpannedErrors> {
        format::check_type(section, type_name, Role::Sink)?;
        let mut sink = self.read(|it| &it.sink, type_name, section)?;
        if !self.replacements.sinks.is_empty() {
            sink.connect = self.replacements.sinks.remove(0);
        }
        let SinkConnector { syntax, has_message_key, can_upsert, .. } = sink;
        let facts = SinkFacts { fixes_columns: syntax == Syntax::Csv, has_message_key, can_upsert };
        self.sinks.push(sink);
        Ok(facts)
    }

    fn finish(&mut self) -> Result<(), SpannedErrors> {
        self.context.paths.check_clashes(&self.context.secrets)
    }
}
