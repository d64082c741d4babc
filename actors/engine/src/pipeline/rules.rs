use keyweir_behaviours::rules::{Match, Rules};
use keyweir_state::codec::Data;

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
}
