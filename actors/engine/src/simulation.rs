//! What the simulator needs in order to run whole nodes through their seams, and the fuzzer to read their messages.
//! It is not a supported API.

use std::sync::Arc;

use keyweir_runtime::Threads;
use keyweir_runtime::network::unbundle;
use keyweir_state::store::{Disk, Store};
use keyweir_state::version::{Codec, Version, Versions};

pub use keyweir_plan::Plan;
pub use keyweir_runtime::NodeSettings;
pub use keyweir_runtime::environment::{Cluster, Environment, Host, Observer, Queue, Work};
pub use keyweir_runtime::records::{JobRecord, RegistryKey, Roster, decode_record};

use crate::compiler::{FileCompiler, Replacements};
use crate::handle::Handle;
use crate::{Connectors, Error, Node, NodeBuilder};

/// Gives what stands in for the connectors of a job file's plan.
pub type PlanConnectors = Arc<dyn Fn(&Plan) -> Connectors + Send + Sync>;

/// Starts a node on the current tokio runtime. `connect` is given the id of the store on `disk`.
pub async fn start(
    settings: NodeSettings,
    disk: Arc<dyn Disk>,
    connectors: Option<PlanConnectors>,
    connect: impl FnOnce(keyweir_state::StoreId) -> Environment,
) -> Result<Node, Error> {
    let store = Arc::new(Store::open(disk, settings.versions).map_err(|error| settings.store_error(&error))?);
    let compiler = Arc::new(FileCompiler { replacements: connectors.map(Replacements), ..FileCompiler::default() });
    let core = keyweir_runtime::start(settings, connect(store.id()), store, compiler.clone()).await?;
    Ok(Node(Handle::new(core, Arc::new(Threads::current()), compiler, None)))
}

/// Has a node speak `versions`, as if it were of another release.
pub fn speaking(mut builder: NodeBuilder, versions: Versions) -> NodeBuilder {
    builder.settings.versions = versions;
    builder
}

/// The latest version of any message in a bundle, as far as a node that `speaks` these can read it.
pub fn bundle_version(bundle: &[u8], speaks: Versions) -> Version {
    let codec = Codec::new(speaks);
    let _ = unbundle(&codec, bundle, drop);
    codec.writes()
}

/// Reads a bundle as a node does, for the fuzzer. It panics if a packet doesn't survive being sent on.
pub fn check_bundle(bundle: &[u8]) {
    let codec = Codec::new(Versions::RELEASE);
    let _ = unbundle(&codec, bundle, |packet| {
        let (sent, mut sent_on) = (codec.writes().encode(&packet), Vec::new());
        assert_eq!(unbundle(&codec, &sent, |packet| codec.writes().append(&packet, &mut sent_on)), Ok(()));
        assert_eq!(sent_on, sent);
    });
}
