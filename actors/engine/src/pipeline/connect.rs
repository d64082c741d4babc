use keyweir_behaviours::Side;

use super::Keyed;

impl<L: Send + 'static> Keyed<L> {
    /// The events of both streams, for one stage, each marked with its [`Side`]. Those with equal keys meet in one
    /// key's state, and the stage's watermark is the lower of the two.
    ///
    /// ```
    /// use keyweir::{Side, harness::run};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let values = run([("price", 5), ("order", 2), ("price", 7), ("order", 3)], |mut all| {
    ///     let prices = all.branch().filter(|it| it.0 == "price").map(|it| it.1).unkeyed();
    ///     let orders = all.filter(|it| it.0 == "order").map(|it| it.1).unkeyed();
    ///     prices.connect(orders).stateful_map("values", |_, price: &mut u32, event| match event {
    ///         Side::Left(latest) => {
    ///             *price = latest;
    ///             None
    ///         }
    ///         Side::Right(quantity) => Some(quantity * *price),
    ///     })
    /// });
    /// assert_eq!(values.await?, [10, 21]);
    /// # Ok(()) }
    /// ```
    pub fn connect<R: Send + 'static>(self, right: Keyed<R>) -> Keyed<Side<L, R>> {
        let (left, right) = (self.map(Side::Left), right.map(Side::Right));
        Keyed { pairs: left.pairs.merge(right.pairs), is_global: left.is_global && right.is_global }
    }
}
