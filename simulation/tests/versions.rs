//! Nodes of this release and of the test-only next one, on real threads and folders.

use std::time::{Duration, Instant};

use keyweir::simulation::speaking;
use keyweir::{Error, ErrorKind, InProcessCluster, Node};
use keyweir_state::version::{Version, Versions};
use tempfile::TempDir;

const OLD: Versions = Versions::RELEASE;
const NEW: Versions = Versions::NEXT_RELEASE;
const JOB: &str = r#"
name = "counts"
key_groups = 2
source = [{ type = "http" }]
stage = [{ type = "running", name = "counts", key = "k", order = "arrival", select = "count(*) AS n" }]
sink = [{ type = "table", name = "counts", key = "k" }]
"#;

/// State folders, and the cluster that their nodes join, if they don't run alone.
struct Site {
    folders: TempDir,
    cluster: Option<InProcessCluster>,
}

impl Site {
    fn new(cluster: Option<InProcessCluster>) -> Self {
        Self { folders: tempfile::tempdir().unwrap(), cluster }
    }

    async fn open(&self, name: &str, versions: Versions) -> Result<Node, Error> {
        let builder = Node::builder().name(name).threads(1).state(self.folders.path().join(name));
        speaking(self.cluster.iter().fold(builder, |builder, cluster| builder.in_process(cluster)), versions)
            .open()
            .await
    }

    async fn restart(&self, node: Node, versions: Versions) -> Result<Node, Error> {
        node.stop().await;
        self.open(node.name(), versions).await
    }

    fn format(&self, name: &str) -> String {
        std::fs::read_to_string(self.folders.path().join(name).join("FORMAT")).unwrap()
    }
}

async fn until(holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "it never came to hold");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Sends an event, and waits until the table has counted `total`.
async fn count_to(node: &Node, total: u32) {
    let job = node.submit_file(JOB).await.unwrap().job;
    until(async || job.send("{\"k\": 1}", Some(&total.to_string())).await.is_ok()).await;
    let row = async || job.table("counts").ok()?.get_json(1).await.ok()?;
    until(async || row().await.is_some_and(|row| row.contains(&format!("\"n\":{total}")))).await;
}

fn assert_says<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && words.iter().all(|word| error.to_string().contains(word)), "{error:?}");
}

#[tokio::test]
async fn a_cluster_can_be_rolled_back_until_it_is_upgraded_and_is_upgraded_once_every_member_can() {
    let mut site = Site::new(Some(InProcessCluster::new()));
    let (ann, bob) = (site.open("ann", OLD).await.unwrap(), site.open("bob", OLD).await.unwrap());
    count_to(&ann, 1).await;
    let upgrade = ann.upgrade_cluster().await.unwrap();
    assert_eq!((upgrade.from, upgrade.to), (2, 2));

    let ann = site.restart(ann, NEW).await.unwrap();
    count_to(&ann, 2).await;
    let versions: Vec<_> = bob.cluster().nodes.into_iter().map(|node| node.versions).collect();
    assert_eq!(versions, [Some(2..=3), Some(2..=2)]);
    assert_says(ann.upgrade_cluster().await, ErrorKind::Conflict, &["version 3", "bob"]);

    let bob = site.restart(bob, NEW).await.unwrap();
    count_to(&bob, 3).await;
    let ann = site.restart(ann, OLD).await.unwrap();
    assert_says(bob.upgrade_cluster().await, ErrorKind::Conflict, &["ann"]);
    count_to(&ann, 4).await;

    let ann = site.restart(ann, NEW).await.unwrap();
    count_to(&ann, 5).await;
    assert_eq!(site.format("ann"), "keyweir state format 2\n");
    let upgrade = ann.upgrade_cluster().await.unwrap();
    assert_eq!((upgrade.from, upgrade.to), (2, 3));
    count_to(&bob, 6).await;
    assert_eq!(site.format("bob"), "keyweir state format 3\n");
    assert_says(site.open("new", OLD).await, ErrorKind::State, &["the cluster has version 3", "up to 2"]);
    assert_says(site.restart(ann, OLD).await, ErrorKind::State, &["ann` has version 3", "up to 2"]);

    // The registry is lost, and the upgrade with it.
    bob.stop().await;
    site.cluster = Some(InProcessCluster::new());
    let (ann, _bob) = (site.open("ann", NEW).await.unwrap(), site.open("bob", NEW).await.unwrap());
    assert_says(site.open("new", OLD).await, ErrorKind::State, &["the cluster has version 3"]);
    count_to(&ann, 7).await;
}

#[tokio::test]
async fn a_node_that_runs_alone_upgrades_its_folder_when_it_first_writes() {
    let site = Site::new(None);
    let node = site.restart(site.open("one", OLD).await.unwrap(), NEW).await.unwrap();
    let node = site.restart(node, OLD).await.unwrap();
    count_to(&node, 1).await;
    let node = site.restart(node, NEW).await.unwrap();
    count_to(&node, 2).await;
    let upgrade = node.upgrade_cluster().await.unwrap();
    assert_eq!((upgrade.from, upgrade.to), (3, 3));
    assert_says(site.restart(node, OLD).await, ErrorKind::State, &["one` has version 3"]);
}

#[tokio::test]
async fn a_release_that_skips_a_version_refuses_the_folder_and_the_cluster() {
    let (site, later) = (Site::new(Some(InProcessCluster::new())), Versions { oldest: Version::NEXT, ..NEW });
    let (ann, bob) = (site.open("ann", OLD).await.unwrap(), site.open("bob", OLD).await.unwrap());
    assert_says(site.restart(bob, later).await, ErrorKind::State, &["bob` has version 2", "cluster upgrade"]);
    assert_says(site.open("new", later).await, ErrorKind::State, &["the cluster has version 2", "from 3 on"]);
    assert_eq!(ann.cluster().version, 2);
}
