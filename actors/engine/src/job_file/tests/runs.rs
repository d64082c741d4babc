use super::*;

/// A section of the manual is an example if it shows a job file. A line "`NAME`:" comes before each file that is given,
/// and "`NAME` then holds:" before each that is written.
#[tokio::test]
async fn the_manuals_job_files_give_what_it_says() {
    let manual = [
        include_str!("../../../../../docs/job-files.md"),
        include_str!("../../../../../docs/recipes.md"),
        include_str!("../../../../../docs/rules.md"),
        include_str!("../../../../../docs/sql.md"),
    ];
    let mut checked = 0;
    for section in manual.iter().flat_map(|page| page.split("\n## ")) {
        let pieces: Vec<_> = section.split("```").collect();
        let files = |ending: &str| -> Vec<(&str, &str)> {
            let file = |index: usize| {
                let name = pieces[index - 1].trim_end().strip_suffix(ending)?.rsplit_once('`')?.1;
                Some((name, pieces[index].split_once('\n')?.1))
            };
            (1..pieces.len()).step_by(2).filter_map(file).collect()
        };
        let given = files("`:");
        let Some((_, text)) = given.iter().find(|(name, _)| name.ends_with(".toml")) else { continue };
        let folder = Folder::with(&given);
        assert_eq!(folder.run(text).await.unwrap().rejected, 0);
        for (name, expected) in files("` then holds:") {
            assert_eq!(folder.read(name), expected, "{name}");
            checked += 1;
        }
    }
    assert_eq!(checked, 17);
}

const STAGES: &str = r#"
[[stage]]
type = "filter"
where = "v > 0"
[[stage]]
type = "tumbling"
name = "minute"
key = "k"
size = "1m"
select = "sum(v) AS total"
"#;

#[tokio::test]
async fn a_changed_stage_is_refused_by_name_and_a_respelt_one_is_not() {
    let folder = Folder::with(&[("in.jsonl", "{\"k\":\"a\",\"t\":1,\"v\":2}\n")]);
    folder.run(&job(STAGES)).await.unwrap();
    let results = folder.read("out.jsonl");
    for (old, new, words) in [
        ("v > 0", "v > 1", ["stage 1", "where v > 0", "where v > 1"]),
        ("1m", "2m", ["stage `minute`", "size 1m", "size 2m"]),
        ("key = \"k\"", "key = \"v\"", ["stage `minute`", "by `k`", "by `v`"]),
        ("sum(v)", "max(v)", ["stage `minute`", "sum(v)", "max(v)"]),
        ("total\"", "total\"\nhaving = \"total > 5\"", ["stage `minute`", "was", "having total > 5"]),
    ] {
        let message = folder.run(&job(&STAGES.replace(old, new))).await.unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
    let respelt = STAGES.replace("v > 0\"", "v>0 -- sales\" # only").replace("1m", "60s").replace("v) AS", " v )  as");
    folder.run(&job(&respelt.replace("\"k\"", "[\"k\"]"))).await.unwrap();
    assert_eq!(folder.read("out.jsonl"), results);
}

#[tokio::test]
async fn a_bad_argument_rejects_its_record_with_its_own_text_and_counts_nowhere() {
    let input =
        "{\"k\":\"a\",\"t\":1,\"v\":2}\n{\"k\":\"a\",\"t\":2,\"v\":\"n/a\",\"note\":\"kept\"}\n{\"k\":\"a\",\"t\":3}\n";
    let window = "[[stage]]\ntype = \"session\"\nname = \"s\"\ngap = \"1m\"\nselect = \"count(*) AS n, sum(v)\"";
    let rules = "[[stage]]\ntype = \"rules\"\nname = \"s\"\n[[stage.rule]]\nname = \"r\"\nwhen = \"count(*) = 2\"\nselect = \"count(*) AS n, sum(v)\"";
    for stage in [window, rules] {
        let folder = Folder::with(&[("in.jsonl", input)]);
        folder.run(&format!("rejects = \"rejects.jsonl\"\n{}", job(stage))).await.unwrap();
        assert!(folder.read("out.jsonl").ends_with("\"n\":2,\"sum(v)\":2}\n"));
        let reject = folder.read("rejects.jsonl");
        assert!(reject.contains("is not a number, in `sum(v)`") && reject.contains("kept"), "{reject}");
    }
}

#[tokio::test]
async fn merged_results_keep_their_own_fields() {
    let stages = r#"
        [[stage]]
        type = "map"
        name = "wide"
        select = "*, v * 2 AS double"
        [[stage]]
        type = "map"
        name = "left"
        select = "double"
        [[stage]]
        type = "map"
        name = "right"
        from = "wide"
        select = "who.id"
    "#;
    let folder = Folder::with(&[("in.jsonl", "{\"t\":1,\"v\":2,\"who\":{\"id\":\"x\"}}\n")]);
    let sink = SINK.replace("out.jsonl", "wide.jsonl");
    folder.run(&format!("{}from = [\"left\", \"right\"]{sink}from = \"wide\"", job(stages))).await.unwrap();
    let mut results: Vec<_> = folder.read("out.jsonl").lines().map(str::to_owned).collect();
    results.sort();
    assert_eq!(results, [r#"{"double":4}"#, r#"{"id":"x"}"#]);
    assert_eq!(folder.read("wide.jsonl"), "{\"t\":1,\"v\":2,\"who\":{\"id\":\"x\"},\"double\":4}\n");
}

#[tokio::test]
async fn keys_of_csv_keep_their_spelling_through_a_map() {
    let stages = "[[stage]]\ntype = \"map\"\nselect = \"version AS k, os\"\n\
        [[stage]]\ntype = \"running\"\nname = \"r\"\nkey = [\"k\", \"os\"]\nselect = \"count(*) AS n\"";
    let folder = Folder::with(&[("in.csv", "version,os,t\n1.1,true,1\n1.10,true,2\n1.1,true,3\n")]);
    folder
        .run(&job(stages).replace(".jsonl", ".csv").replace("out.csv\"", "out.csv\"\ntime_format = \"unix_ms\""))
        .await
        .unwrap();
    assert_eq!(folder.read("out.csv"), "k,os,time,n\n1.1,true,1000,1\n1.10,true,2000,1\n1.1,true,3000,2\n");
}

#[tokio::test]
async fn a_table_may_have_its_stages_name_and_keeps_the_latest_result() {
    let folder = Folder::with(&[("in.jsonl", "{\"k\":7,\"t\":61,\"v\":0.5}\n{\"k\":7,\"t\":1,\"v\":2}\n")]);
    let text = format!(
        "{SOURCE}{STAGES}[[sink]]\ntype = \"table\"\nname = \"minute\"\nkey = \"k\"\ntime_format = \"unix_ms\""
    );
    let node = Node::temporary().await.unwrap();
    let job = node.submit(folder.parse(&text).unwrap().into_pipeline()).await.unwrap();
    job.finished().await.unwrap();
    let row = job.table("minute").unwrap().get::<keyweir_state::Value>("7").await.unwrap().unwrap();
    assert_eq!(row.to_json(), r#"{"k":7,"window_start":60000,"window_end":120000,"total":0.5}"#);
    node.stop().await;
}

#[tokio::test]
async fn a_secret_is_used_but_never_stored_or_shown() {
    let text =
        format!("rejects = \"rejects.jsonl\"\n{}", job(STAGES)).replace("in.jsonl", "${KEYWEIR_SECRET_PLACE}.jsonl");
    let folder = Folder::with(&[]);
    let missing = folder.run(&text).await.unwrap_err().to_string();
    assert!(missing.contains("${KEYWEIR_SECRET_PLACE}.jsonl"), "{missing}");

    let good = "{\"k\":\"a\",\"t\":1,\"v\":2}\n";
    fs::write(folder.path("hunter2.jsonl"), format!("{good}{good}broken\n")).unwrap();
    for _ in 0..2 {
        assert_eq!(folder.run(&text).await.unwrap().rejected, 1);
    }
    assert!(folder.read("out.jsonl").contains("\"total\":4"));
    let mut shown = vec![folder.parse(&text).unwrap().to_string(), folder.read("rejects.jsonl"), missing];
    for file in fs::read_dir(folder.path("state")).unwrap() {
        shown.push(String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).into_owned());
    }
    assert!(shown.iter().all(|text| !text.contains("hunter2")));
}

#[tokio::test]
async fn a_submitted_job_replaces_a_file_only_if_it_says_so() {
    let old = "from another job\n";
    let folder = Folder::with(&[("in.jsonl", "{\"t\":1}\nbroken\n"), ("out.jsonl", old), ("bad.jsonl", old)]);
    let node = crate::Node::open(folder.path("state")).await.unwrap();
    let submit = async |top: &str, sink: &str| {
        let text = format!("rejects = 'bad.jsonl'\n{top}\n{}{sink}", job(""));
        let pipeline = super::JobFile::parse_confined(&text, Some(&folder.path(""))).unwrap().into_pipeline();
        node.submit(pipeline).await?.finished().await
    };
    for (top, sink, advice) in
        [("replace_rejects = true", "", "`replace = true`"), ("", "replace = true", "`replace_rejects = true`")]
    {
        let error = submit(top, sink).await.unwrap_err().to_string();
        assert!(error.contains("is not empty") && error.contains(advice), "{error}");
        assert_eq!([folder.read("out.jsonl"), folder.read("bad.jsonl")], [old, old]);
    }
    std::fs::write(folder.path("bad.jsonl"), "").unwrap();
    submit("", "replace = true").await.unwrap();
    node.stop().await;
    assert_eq!(folder.read("out.jsonl"), "{\"t\":1}\n");
    assert_eq!(folder.read("bad.jsonl").matches("broken").count(), 1);
}

#[tokio::test]
async fn stated_types_keep_the_spelling_of_text_and_reject_what_does_not_fit() {
    let input = "t,zip,v,day\n1,01234,5,2025-03-01\n2,1.10,much,2025-03-02\n3,1.10,7,2025-03-03\n";
    let folder = Folder::with(&[("in.csv", input)]);
    let types =
        "types = { zip = 'text', v = 'number', day = 'date' }\n[[stage]]\ntype = 'map'\nselect = '*, day + 1 AS next'";
    let summary = folder.run(&job(types).replace("in.jsonl", "in.csv")).await.unwrap();
    assert!(summary.first_rejects[0].cause.ends_with("is not a number, in `v`"), "{summary:?}");
    let line = |t, zip, v, day: u8| {
        format!(
            r#"{{"t":{t},"zip":"{zip}","v":{v},"day":"2025-03-0{day}T00:00:00Z","next":"2025-03-0{}T00:00:00Z"}}"#,
            day + 1
        )
    };
    assert_eq!(Vec::from_iter(folder.read("out.jsonl").lines()), [line(1, "01234", 5, 1), line(3, "1.10", 7, 3)]);
    let mistake = folder.parse(&job("types = { zip = 'txt' }")).unwrap_err().to_string();
    assert!(mistake.contains("did you mean `text`?"), "{mistake}");
}

#[tokio::test]
async fn a_tables_rows_expire() {
    let folder =
        Folder::with(&[("in.jsonl", "{\"k\":\"a\",\"t\":1}\n{\"k\":\"b\",\"t\":50}\n{\"k\":\"c\",\"t\":70}\n")]);
    let text = format!("{SOURCE}[[sink]]\ntype = 'table'\nname = 'recent'\nkey = 'k'\nexpire = '1m'");
    let job = Node::temporary().await.unwrap().submit(folder.parse(&text).unwrap().into_pipeline()).await.unwrap();
    job.finished().await.unwrap();
    let rows = job.table("recent").unwrap().page::<crate::Value>(None, 10).await.unwrap().rows;
    assert_eq!(rows.iter().map(|(key, _)| key.as_str()).collect::<Vec<_>>(), ["b", "c"]);
}

const GAP: &str = "{\"k\":\"a\",\"t\":1,\"v\":10}\n{\"k\":\"a\",\"t\":500,\"v\":1}\n";

/// The rows of a table by `k` that a query's stage, with these `keys`, fills from [`GAP`].
async fn table_of(keys: &str, table_keys: &str) -> Vec<String> {
    let folder = Folder::with(&[("in.jsonl", GAP)]);
    let text = format!(
        "{SOURCE}name = 'e'\n[[stage]]\ntype = 'sql'\nname = 'q'\n{keys}\n[[sink]]\ntype = 'table'\nname = 'rows'\nkey = 'k'\n{table_keys}"
    );
    let job = Node::temporary().await.unwrap().submit(folder.parse(&text).unwrap().into_pipeline()).await.unwrap();
    job.finished().await.unwrap();
    let rows = job.table("rows").unwrap().page::<crate::Value>(None, 10).await.unwrap().rows;
    rows.iter().map(|(_, row)| row.to_json()).collect()
}

#[tokio::test]
async fn a_table_has_the_newest_row_of_a_key_whatever_expires() {
    let sums = "query = 'SELECT k, sum(v) AS n FROM e GROUP BY k'";
    assert_eq!(table_of(&format!("{sums}\nemit = '10s'\nexpire = '1m'"), "").await, [r#"{"k":"a","n":1}"#]);
    assert_eq!(table_of(&format!("{sums}\nemit = 'now'"), "expire = '1m'").await, [r#"{"k":"a","n":11}"#]);
    let windows = "query = 'SELECT k, sum(v) AS n FROM TUMBLE(e, t, INTERVAL 1 MINUTE) GROUP BY k, window_start'";
    assert_eq!(table_of(&format!("{windows}\nemit = '10s'"), "").await, [r#"{"k":"a","n":1}"#]);
}

#[tokio::test]
async fn a_key_that_expires_gives_the_rows_that_wait() {
    let folder = Folder::with(&[("in.jsonl", GAP)]);
    let query = "SELECT v, lead(v) OVER (PARTITION BY k ORDER BY t) AS next FROM e";
    folder
        .run(&job(&format!("name = 'e'\n[[stage]]\ntype = 'sql'\nname = 'q'\nexpire = '1m'\nquery = '{query}'")))
        .await
        .unwrap();
    assert_eq!(folder.read("out.jsonl"), "{\"v\":10,\"next\":null}\n{\"v\":1,\"next\":null}\n");
}
