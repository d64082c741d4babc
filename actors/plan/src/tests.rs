use std::collections::BTreeMap;

use keyweir_state::{StageId, codec};

use crate::format_1::{self, FirstConnectors};
use crate::{Copies, OperatorInfo, Plan, lower};

const TRADES: &str =
    "[[source]]\ntype = 'http'\nname = 'trades'\ntime = 't'\nlag = '1s'\ntypes = { symbol = 'text' }\n";
const MINUTE: &str = "[[stage]]\ntype = 'tumbling'\nname = 'minute'\nfrom = 'trades'\nkey = 'symbol'\nsize = '1m'\n\
                      select = 'sum(v) AS total, count(*) AS n'\n";
const ALERTS: &str = "[[stage]]\ntype = 'rules'\nname = 'alerts'\nfrom = 'trades'\nkey = 'symbol'\n\
                      [[stage.rule]]\nname = 'third'\nwhen = 'count(*) >= 3'\n";
const SINK: &str = "[[sink]]\ntype = 'http'\nurl = 'http://one'\nfrom = ['minute', 'alerts']\n";

fn file(parts: &[&str]) -> String {
    format!("name = 'j'\n{}", parts.concat())
}

fn plan(text: &str) -> Plan {
    plan_after(text, None)
}

fn plan_after(text: &str, stored: Option<&Plan>) -> Plan {
    let mut plan = lower(text, &mut FirstConnectors, true).unwrap_or_else(|flaws| panic!("{flaws}"));
    plan.options.settle_groups(stored.map(|stored| &stored.options));
    plan
}

fn explained(plan: &Plan, id: &str) -> OperatorInfo {
    plan.explain().operators.into_iter().find(|operator| operator.id == id).unwrap()
}

fn columns(operator: &OperatorInfo) -> String {
    operator.columns.iter().map(|it| format!("{} {}", it.name, it.type_name)).collect::<Vec<_>>().join(", ")
}

/// What format 1 stored of the job file `first`, which was sent to a node.
fn migrated(first: &str, last_file: Option<&str>) -> Plan {
    let identity = [
        ("the time of source 1", "lag 1s, at most 10m ahead"),
        ("the definition of stage `minute`", "tumbling"),
        ("key_groups", "64"),
        ("strict", "false"),
        ("source 1", "an inbox"),
        ("stage `minute`", "windows"),
        ("stage `alerts`", "rules"),
        ("stage `order of sink 1`", "puts results in order"),
        ("sink 1", "requests"),
        ("rejects", "not kept"),
        ("the input of stage `minute`", "source 1, to 64 groups"),
        ("the input of stage `alerts`", "source 1, to 64 groups"),
        ("the input of stage `order of sink 1`", "minute, alerts, to 1 groups"),
        ("the input of sink 1", "order of sink 1, to 1 groups"),
    ];
    let job = format_1::Job {
        name: "j",
        identity: &identity.map(|(label, text)| (label.to_owned(), text.to_owned())),
        groups: &[1, 64, 64, 1, 1, 1],
        copies: Copies { wanted: 2, stated_least: Some(1) },
        file: Some(first).filter(|text| !text.is_empty()),
        recipe: None,
        was_sent: !first.is_empty(),
        version: last_file.is_some().into(),
        last_file,
        texts: &BTreeMap::new(),
    };
    job.plan()
}

#[test]
fn a_plan_comes_back_from_its_bytes_as_it_was() {
    let map = "[[stage]]\ntype = 'map'\nname = 'trades'\nselect = \"*, upper(s) LIKE 'A%' AS a, t + INTERVAL 1 DAY AS b, \
               CAST(t AS DATE) AS c, t AT TIME ZONE 'Asia/Tokyo' AS d, CASE WHEN v IN (1.50, 2) THEN NULL END AS e\"\n";
    let plan = plan(&file(&[&TRADES.replace("'trades'", "'raw'"), map, MINUTE, ALERTS, SINK]));
    assert_eq!(codec::decode::<Plan>(&codec::encode(&plan)).unwrap(), plan);
    assert_eq!(columns(&explained(&plan, "stage/trades")), "a truth, c date, d time, symbol text");
}

#[test]
fn columns_have_the_types_that_sources_and_expressions_give() {
    let plan = plan(&file(&[TRADES, MINUTE, ALERTS, SINK]));
    assert_eq!(columns(&explained(&plan, "source/trades")), "symbol text, v any");
    let minute = explained(&plan, "stage/minute");
    assert_eq!(columns(&minute), "symbol text, window_start time, window_end time, total number, n number");
    assert!(explained(&plan, "source/trades").has_other_fields && !minute.has_other_fields);
    assert!(columns(&explained(&plan, "sink/http/1")).ends_with("n number, rule text, time time"));
}

#[test]
fn renaming_columns_or_reordering_changes_no_id_and_another_window_does() {
    let ids = |parts: &[&str]| {
        let operators = plan(&file(parts)).explain().operators.into_iter();
        let mut ids: Vec<_> =
            operators.flat_map(|it| it.state.into_iter().map(|part| part.id).chain([it.id])).collect();
        ids.sort();
        ids
    };
    let first = ids(&[TRADES, MINUTE, ALERTS, SINK]);
    let renamed = MINUTE.replace("sum(v) AS total, count(*) AS n", "COUNT(*) AS trades, sum( v ) / 2 AS half");
    assert_eq!((first.len(), ids(&[TRADES, ALERTS, &renamed, SINK])), (7, first.clone()));
    let kept = ids(&[TRADES, &MINUTE.replace("1m", "2m"), ALERTS, SINK]).into_iter().filter(|id| first.contains(id));
    assert_eq!(kept.count(), 5);
}

#[test]
fn an_update_changes_rules_and_connectors_and_nothing_else() {
    let text = file(&[TRADES, MINUTE, ALERTS, SINK]);
    let stored = migrated(&text, None);
    let update = |text: &str| stored.updated(&plan_after(text, Some(&stored)));
    assert_eq!(update(&file(&[TRADES, ALERTS, MINUTE, SINK])).as_ref(), Ok(&stored));

    let revised = update(&text.replace(">= 3", ">= 4")).unwrap();
    assert_eq!((&revised.operators, Vec::from_iter(revised.revisions.keys())), (&stored.operators, vec![&StageId(2)]));
    assert!(explained(&revised, "stage/alerts").definition.ends_with("count(*) >= 4"));
    let revision = &revised.revisions[&StageId(2)];
    let logged_by_format_1 = text.replace(">= 3", ">= 4").into_bytes();
    assert_eq!(format_1::migrate_revision(&revised, StageId(2), logged_by_format_1), revision.encode());

    for (new, connects_otherwise) in [("url = 'http://two'", true), ("url = 'http://one'\nskip_refused = true", false)]
    {
        let next = update(&text.replace("url = 'http://one'", new)).unwrap();
        assert!(next.has_other_connectors(&stored) && next.revisions.is_empty());
        assert_eq!(next.connects_otherwise(&stored), connects_otherwise);
    }
    for (old, new, words) in [
        ("time = 't'", "time = 't'\nencoding = 'latin1'", "the `encoding` of source `trades` differs"),
        ("sum(v)", "max(v)", "the definition of stage `minute` was"),
        ("'text'", "'number'", "the definition of source `trades` was"),
        ("name = 'alerts'\n", "name = 'alerts'\norder = 'arrival'\n", "the definition of stage `alerts` was"),
        ("'minute'", "'hour'", "stage `hour` is new"),
        ("name = 'j'", "name = 'j'\nkey_groups = 2", "key_groups was \"64\""),
    ] {
        let refusal = update(&text.replace(old, new)).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_job_of_format_1_gets_its_files_operators_its_last_rules_and_todays_copies() {
    let text = file(&[TRADES, MINUTE, ALERTS, SINK]);
    let stored = migrated(&text, Some(&text.replace(">= 3", ">= 4")));
    assert_eq!((&stored.operators, &stored.notes[..]), (&plan(&text).operators, &[][..]));
    assert_eq!((stored.version, stored.revisions.len()), (1, 1));
    assert_eq!(stored.stages[0].timing.unwrap().to_string(), "lag 1s, at most 10m ahead");
    for (keys, wanted) in [("", (3, 2)), ("min_copies = 1", (3, 1)), ("copies = 2", (2, 2)), ("copies = 1", (1, 1))] {
        let copies = migrated(&format!("{keys}\n{text}"), None).options.copies;
        assert_eq!((copies.wanted, copies.least()), wanted, "{keys}");
    }
}

#[test]
fn a_programs_job_of_format_1_gets_opaque_operators() {
    let stored = migrated("", None);
    assert_eq!(explained(&stored, "sink/program/1").inputs, ["stage/minute", "stage/alerts"]);
    assert_eq!(explained(&stored, "stage/minute").definition, "windows");
    assert_eq!((stored.operators.len(), stored.options.copies.least()), (4, 1));
    let mut changed = stored.clone();
    changed.stages[1].description = "longer windows".to_owned();
    assert_eq!(changed.change_from(&stored).unwrap(), "stage `minute` was \"windows\", and is now \"longer windows\"");
}

#[test]
fn changes_go_through_a_stage_that_nets_them_only_if_two_rows_can_become_one() {
    let stages = |query: &str, more: &str| {
        let stage = format!("[[stage]]\ntype = 'sql'\nname = 'q'\nemit = '5s'\n{more}\nquery = '{query}'\n");
        let plan = plan(&file(&[TRADES, &stage, "[[sink]]\ntype = 'http'\nurl = 'http://one'\n"]));
        plan.operators.iter().find(|it| it.name == "q").unwrap().stages().len()
    };
    let (best, sums) = ("QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 2", "FROM trades GROUP BY k");
    for (query, expected) in [
        (format!("SELECT * FROM trades {best}"), 1),
        (format!("SELECT v, k FROM trades {best}"), 1),
        (format!("SELECT v FROM trades {best}"), 2),
        (format!("SELECT k, v % 2 AS odd FROM trades {best}"), 2),
        (format!("SELECT * EXCLUDE (k) FROM trades {best}"), 2),
        (format!("SELECT k, sum(v) AS total {sums} HAVING total > 0"), 1),
        (format!("SELECT sum(v) AS total {sums}"), 2),
        (format!("SELECT k, count(*) AS n {sums} HAVING sum(v) > 0"), 2),
    ] {
        assert_eq!(stages(&query, ""), expected, "{query}");
    }
    assert_eq!(stages(&format!("SELECT * FROM trades {best}"), "expire = '1h'"), 2);
}
