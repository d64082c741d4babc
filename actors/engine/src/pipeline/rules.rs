use std::sync::Arc;

use keyweir_behaviours::rules::{Match, Rules, RulesReviser};
use keyweir_behaviours::{Behaviour, Delivery};
use keyweir_state::codec::Data;

use super::draft::lock;
use super::{Keyed, Stream};

impl<T: Data> Keyed<T> {
    /// Watches each key's events for the patterns of `rules`. Their state is stored under `name`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use keyweir::harness::run;
    /// use keyweir::rules::{Measure, Rule, Rules};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let won = Measure::sum(|&(_, amount): &(char, i64)| amount);
    /// let rich = Rule::threshold("rich", [won], |[total]| total >= 100.into()).within(Duration::from_secs(3600));
    ///
    /// let matches = run([('a', 60), ('b', 90), ('a', 45), ('a', 5)], |wins| {
    ///     let matches = wins.key_by(|(user, _)| user).rules("rewards", Rules::new().rule(rich));
    ///     matches.map(|found| format!("{} is {} with {}", found.key, found.rule, found.values[0]))
    /// });
    /// assert_eq!(matches.await?, ["a is rich with 105"]);
    /// # Ok(()) }
    /// ```
    pub fn rules(self, name: &str, rules: Rules<T>) -> Stream<Match> {
        self.process(name, rules)
    }

    /// As [`Keyed::rules`], with rules that [`Job::change_rules`](crate::Job::change_rules) can change while it runs.
    ///
    /// A closure can't be logged, but text can. So `compile` makes the rules from text of your own design, such as a
    /// version's name or limits in JSON. It must be pure, and go on accepting every text that the job has had. `text` is
    /// the first, and stays the same when the job is submitted again.
    ///
    /// ```
    /// use keyweir::rules::{Measure, Rule, Rules};
    /// use keyweir::{Node, Pipeline, format, memory};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Play { user: String }
    ///
    /// fn nth_play(text: &str) -> Result<Rules<Play>, String> {
    ///     let limit: u32 = text.parse().map_err(|_| format!("`{text}` is not a number"))?;
    ///     let rule = Rule::threshold(&format!("play {limit}"), [Measure::count()], move |[n]| n >= limit.into());
    ///     Ok(Rules::new().rule(rule))
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let pipeline = Pipeline::new("rewards");
    /// let plays = pipeline.inbox(format::json::<Play>()).arrival_time().key_by(|play| &play.user);
    /// plays.rules_from("nth", "10", nth_play).write(memory::sink());
    /// let job = Node::temporary().await?.submit(pipeline).await?;
    ///
    /// assert_eq!(job.change_rules("nth", "3").await?.version, 1);
    /// assert!(job.change_rules("nth", "three").await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn rules_from(
        self,
        name: &str,
        text: &str,
        compile: impl Fn(&str) -> Result<Rules<T>, String> + Send + Sync + 'static,
    ) -> Stream<Match> {
        let rules = compile(text).unwrap_or_else(|cause| {
            lock(&self.pairs.draft).mistakes.push(format!("in stage `{name}`, {cause}"));
            Rules::new()
        });
        let in_arrival_order = rules.settings().get_delivery() == Delivery::Arrival;
        let compile = move |text: &[u8]| compile(str::from_utf8(text).map_err(|error| error.to_string())?);
        self.revisable_stage(name, rules, None, Some(Arc::new(RulesReviser { compile, in_arrival_order })))
    }
}
