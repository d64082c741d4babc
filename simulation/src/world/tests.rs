//! The suite that NATS and the in-process versions pass, so that the simulated ones can't be kinder.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use keyweir_bus::{Bus, conformance};
use keyweir_state::StoreId;

use super::host::Tasks;
use super::network::SimulatedBus;
use super::registry::SimulatedRegistry;
use super::{ProcessId, World};
use crate::checkers::Checkers;

const PROCESS: ProcessId = ProcessId { machine: 0, number: 1 };

fn completes<Check: Future<Output = ()> + Send + 'static>(check: impl FnOnce(World) -> Check) -> bool {
    let (world, tasks, is_done) = (World::new(1, Checkers::default()), Tasks::new(), Arc::new(AtomicBool::new(false)));
    world.state().running = Some(PROCESS);
    let (check, done) = (check(world.clone()), is_done.clone());
    tasks.spawn(async move {
        check.await;
        done.store(true, Relaxed);
    });
    loop {
        tasks.settle();
        let Some(event) = world.state().next_event(Duration::from_hours(1)) else { return is_done.load(Relaxed) };
        (event.work)();
    }
}

#[test]
fn the_simulated_bus_conforms() {
    assert!(completes(|world| async move {
        let buses = [1, 2, 3].map(|id| SimulatedBus { world: world.clone(), process_id: PROCESS, store: StoreId(id) });
        let nodes = buses.each_ref().map(|bus| (bus.store, bus as &dyn Bus));
        conformance::check_bus(nodes, || world.sleep(Duration::from_millis(10))).await;
    }));
}

#[test]
fn the_simulated_registry_conforms() {
    assert!(completes(|world| async move {
        let [first, second] = [(); 2].map(|()| SimulatedRegistry { world: world.clone(), process_id: PROCESS });
        conformance::check_registry(&first, &second).await;
    }));
}
