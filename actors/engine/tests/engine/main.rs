//! Tests of whole jobs, through the public API.

mod edits;
mod endless;
mod faults;
mod folding;
mod kept_rejects;
mod large_state;
mod live;
mod naive;
mod pauses;
mod reading;
mod rules;
mod supervision;
mod table_source;
mod untimed;

/// Waits until `holds`. The limit only keeps a broken test from hanging.
async fn until(holds: impl AsyncFn() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(120), waiting).await.expect("the condition never held");
}
