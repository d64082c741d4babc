//! What every [`Bus`](crate::Bus) and [`Registry`](crate::Registry) must do, real or simulated. A check that fails
//! panics. Nothing here reads a clock or spawns a task, so it runs on any executor.

mod bus;
mod registry;

pub use bus::check_bus;
pub use registry::check_registry;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use keyweir_state::StoreId;

    use super::*;
    use crate::{Bus, LocalHub, LocalRegistry};

    #[tokio::test]
    async fn the_local_bus_conforms() {
        let (hub, stores) = (LocalHub::default(), [1, 2, 3].map(StoreId));
        let buses = stores.map(|store| hub.bus(store));
        let nodes = [0, 1, 2].map(|index| (stores[index], &buses[index] as &dyn Bus));
        check_bus(nodes, || tokio::time::sleep(Duration::from_millis(1))).await;
    }

    #[tokio::test]
    async fn the_local_registry_conforms() {
        let registry = LocalRegistry::new("one", Vec::new(), None);
        check_registry(&registry, &registry).await;
    }
}
