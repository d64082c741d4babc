//! What the simulator needs in order to run whole nodes through their seams, and the fuzzer to read their messages.
//! It is not a supported API.

use std::sync::Arc;

use keyweir_runtime::Threads;
use keyweir_runtime::messages::Packet;
use keyweir_runtime::network::unbundle;
use keyweir_state::codec;
use keyweir_state::store::{Disk, Store};

pub use keyweir_runtime::Settings;
pub use keyweir_runtime::environment::{Cluster, Environment, Host, Observer, Queue, Work};
pub use keyweir_runtime::records::{Subject, decode_record};

use crate::compiler::FileCompiler;
use crate::handle::Handle;
use crate::{Error, Node};

/// Starts a node on the current tokio runtime. `connect` is given the id of the store on `disk`.
pub async fn start(
    settings: Settings,
    disk: Arc<dyn Disk>,
    connect: impl FnOnce(keyweir_state::StoreId) -> Environment,
) -> Result<Node, Error> {
    let store = Arc::new(Store::open(disk).map_err(|error| settings.store_error(&error))?);
    let compiler = Arc::new(FileCompiler::default());
    let core = keyweir_runtime::start(settings, connect(store.id()), store, compiler.clone()).await?;
    Ok(Node(Handle::new(core, Arc::new(Threads::current()), compiler, None)))
}

/// Reads a message as a node does, for the fuzzer. It panics if a packet doesn't survive being sent on.
pub fn check_bundle(bundle: &[u8]) {
    let _ = unbundle(&bundle.to_vec().into(), |packet| {
        let sent = codec::encode(&packet);
        assert_eq!(codec::decode::<Packet>(&sent).map(|packet| codec::encode(&packet)).as_ref(), Ok(&sent));
    });
}
