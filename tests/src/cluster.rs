use serde_json::Value;

use crate::{NatsServer, NodeProcess, Proxy, wait_for};

/// Nodes named `n0`, `n1` and so on, with default settings, and a NATS server of their own.
pub struct Cluster {
    /// The nodes, whether running or not.
    pub nodes: Vec<NodeProcess>,
    /// Each node's link to NATS, if links can be cut.
    pub links: Vec<Proxy>,
    /// The server.
    pub nats: NatsServer,
    has_links: bool,
}

impl Cluster {
    /// Starts `size` nodes that reach NATS directly.
    pub fn start(size: usize) -> Self {
        Self::start_with(size, &[])
    }

    /// Starts `size` nodes that reach NATS directly, with further arguments.
    pub fn start_with(size: usize, arguments: &[&str]) -> Self {
        Self::new(size, false, arguments)
    }

    /// Starts `size` nodes that each reach NATS through a link that can be cut.
    pub fn start_with_links(size: usize) -> Self {
        Self::new(size, true, &[])
    }

    fn new(size: usize, has_links: bool, arguments: &[&str]) -> Self {
        let mut cluster = Self { nodes: Vec::new(), links: Vec::new(), nats: NatsServer::start(""), has_links };
        (0..size).for_each(|_| cluster.add_node(arguments));
        cluster.wait_until_whole();
        cluster
    }

    /// Starts one more node, with further arguments.
    pub fn add_node(&mut self, arguments: &[&str]) {
        self.links.extend(self.has_links.then(|| Proxy::start(self.nats.port())));
        let url = self.links.last().map_or_else(|| self.nats.url(), Proxy::nats_url);
        let name = format!("n{}", self.nodes.len());
        self.nodes.push(NodeProcess::start(&[&["--nats", &url, "--name", &name], arguments].concat(), &[]));
    }

    /// Every node's port.
    pub fn ports(&self) -> Vec<u16> {
        self.nodes.iter().map(NodeProcess::port).collect()
    }

    /// Waits until every node sees every other, no group is short of copies, and none is on its way elsewhere.
    #[track_caller]
    pub fn wait_until_whole(&self) {
        self.wait_until_whole_among(&(0..self.nodes.len()).collect::<Vec<_>>());
    }

    /// The same, for a cluster in which just these nodes are alive.
    #[track_caller]
    pub fn wait_until_whole_among(&self, living: &[usize]) {
        let wanted: Vec<_> = living.iter().map(|index| format!("n{index}")).collect();
        wait_for("the cluster to be whole", || {
            living.iter().try_for_each(|&index| {
                self.nodes[index].api.get("/readyz").json()?;
                let status = self.nodes[index].api.get("/api/cluster").json()?;
                let is_at_rest = ["under_replicated", "unavailable", "moving"].iter().all(|count| status[count] == 0);
                (is_at_rest && living_names(&status) == wanted).then_some(()).ok_or(format!("n{index} says {status}"))
            })
        });
    }

    /// Waits until the node `witness` has given `victim` up, and every group has a primary again.
    #[track_caller]
    pub fn wait_for_failover(&self, witness: usize, victim: usize) {
        wait_for("a failover", || {
            let status = self.nodes[witness].api.get("/api/cluster").json()?;
            let is_over = !living_names(&status).contains(&format!("n{victim}")) && status["unavailable"] == 0;
            is_over.then_some(()).ok_or(status.to_string())
        });
    }

    /// The groups that these nodes have taken over from a primary that didn't hand them over, since each started.
    pub fn failovers(&self, nodes: impl IntoIterator<Item = usize>) -> u64 {
        let count = |index: usize| self.nodes[index].api.metric("keyweir_failovers_total").expect("a failover count");
        nodes.into_iter().map(count).sum::<f64>() as u64
    }
}

fn living_names(status: &Value) -> Vec<String> {
    let living = status["nodes"].as_array().into_iter().flatten().filter(|node| node["alive"] == true);
    let mut names: Vec<_> = living.filter_map(|node| node["name"].as_str().map(str::to_owned)).collect();
    names.sort();
    names
}
