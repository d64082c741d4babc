use super::*;

/// Checks the first mistake's line, and that the message has each of `words`.
#[track_caller]
fn check(text: &str, line: usize, words: &[&str]) {
    let error = Folder::with(&[("in.jsonl", ""), ("job.toml", "")]).parse(text).unwrap_err();
    let JobFileError::Wrong { mistakes, .. } = &error else { panic!("{error}") };
    let message = error.to_string();
    assert!(mistakes[0].line() == line && words.iter().all(|word| message.contains(word)), "{message}");
}

const WINDOW: &str =
    "[[stage]]\ntype = \"tumbling\"\nname = \"w\"\nkey = \"k\"\nsize = \"1m\"\nselect = \"sum(v) AS total\"\n";

fn filter(keys: &str) -> String {
    format!("[[stage]]\ntype = \"filter\"\nwhere = \"true\"\n{keys}\n")
}

#[test]
fn a_mistake_shows_its_line_its_text_and_a_suggestion_whatever_the_line_ends() {
    let text = job(&WINDOW.replace("size", "sise"));
    let expected = "job.toml, line 11: `sise` is not a key of a `tumbling` stage\n   11 | sise = \"1m\"\n      | ^^^^ did you mean `size`?";
    for text in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        assert_eq!(Folder::with(&[]).parse(&text).unwrap_err().to_string(), expected);
    }
}

#[test]
fn the_mistakes_of_every_table_are_shown_at_once() {
    let text =
        job(&WINDOW.replace("1m", "0s")).replace("time_unit", "timeunit").replace("path = \"out", "paht = \"out");
    check(&text, 6, &["`time_unit`?", "line 11: `size` must be above 0", "`path`?"]);
}

#[test]
fn wrong_keys_and_values_are_named() {
    let window = |old: &str, new: &str| job(&WINDOW.replace(old, new));
    check("name = \"a", 1, &["not valid TOML"]);
    check("", 1, &["needs `name`"]);
    check("name = \"a\"", 1, &["no source"]);
    check(SOURCE, 2, &["no sink"]);
    check(&job("").replace("[[sink]]", "[sink]"), 8, &["[[sink]], in double brackets"]);
    check(&window("tumbling", "tumbeling"), 8, &["did you mean `tumbling`?"]);
    check(&window("type =", "tpye ="), 8, &["did you mean `type`?"]);
    check(&window("name = \"w\"", ""), 7, &["needs `name`"]);
    check(&window("\"1m\"", "60"), 11, &["such as \"5s\""]);
    check(&window("1m", "1 fortnight"), 11, &["1 fortnight"]);
    check(&window("tumbling\"", "sliding\"\nslide = \"7h\"").replace("1m", "1mo"), 7, &["must slide by days"]);
    check(&window("size", "gap"), 11, &["belongs to a stage of type `session`"]);
    check(&window("\"k\"", "[\"k\", \"k\"]"), 10, &["`k` twice"]);
    check(&(job("") + "rejects = \"r.jsonl\""), 11, &["belongs at the top"]);
    check(&format!("key_groups = 0\n{}", job("")), 1, &["from 1 to 4096"]);
    check(&format!("min_copies = 4\n{}", job("")), 1, &["above `copies`"]);
    check(&job("").replace("time = \"t\"", ""), 6, &["`time_unit` means nothing without `time`"]);
    check(&format!("guarantee = \"exactly-once\"\n{SOURCE}[[sink]]\ntype = \"stdout\""), 8, &["gives at least once"]);
}

#[test]
fn what_is_not_built_is_refused() {
    #[cfg(not(feature = "amqp"))]
    check(&job("").replacen("\"file\"", "\"amqp\"", 1), 3, &["no `amqp` source", "cargo feature `amqp`"]);
    check(&format!("history = \"0s\"\n{}", job("")), 1, &["`history` must be above 0"]);
    check(&format!("snapshot = \"1m\"\n{}", job("")), 1, &["snapshot = { interval"]);
    check(&format!("snapshot = {{ entrys = 5 }}\n{}", job("")), 1, &["`entries`"]);
    check(&format!("snapshot = {{ bytes = \"4 parsecs\" }}\n{}", job("")), 1, &["not a size"]);
    check(&format!("snapshot = {{ cron = \"61 * * * *\" }}\n{}", job("")), 1, &["not a cron schedule"]);
}

#[test]
fn wrong_expressions_are_marked_where_they_stand() {
    let select = |list: &str| job(&WINDOW.replace("\"sum(v) AS total\"", list));
    check(&select("'''\n  sum(v) AS total,\n  cnt(*) AS n'''"), 14, &["|   ^^^ did you mean `count`?"]);
    check(&select("'''\n  sum(v) AS total,\n  (1 + ) AS n,\n  2'''"), 14, &["not valid SQL", "^^^^^^^^^^^^ text"]);
    check(&select("'''\n  sum( max(v) )'''"), 12, &["in `sum(max(v))`"]);
    check(&select("\"v\""), 12, &["neither in the key nor inside an aggregate", "`last(v)`"]);
    check(&select("\"sum(v) AS k\""), 12, &["two fields named `k`"]);
    check(&select("\"sum(max(v))\""), 12, &["don't nest"]);
    check(&job(&format!("{WINDOW}having = \"totl > 1\"")), 13, &["did you mean `total`?"]);
    check(&job(&filter("").replace("true", "v + 1")), 9, &["never true or false"]);
}

#[test]
fn a_field_that_no_earlier_stage_gives_is_refused() {
    check(&job(&(WINDOW.to_owned() + &filter("").replace("true", "totl > 0"))), 15, &["no field `totl`", "`total`?"]);
    let map = |name: &str| format!("[[stage]]\ntype = \"map\"\nname = \"{name}\"\nselect = \"v, k AS {name}\"\n");
    check(&job(&(map("user") + WINDOW)), 14, &["no field `k`", "choose from `v`, `user`"]);
    check(
        &job(&format!("{}{}{WINDOW}from = [\"a\", \"b\"]", map("a"), map("b").replace("k AS", "a AS"))),
        18,
        &["no field `k`"],
    );
}

#[test]
fn wrong_graphs_are_refused() {
    check(&job(&(filter("name = \"first\"") + &filter("from = \"frist\""))), 14, &["did you mean `first`?"]);
    check(&job(&filter("name = \"a\"").repeat(2)), 14, &["already a stage named `a`"]);
    let ring = filter("name = \"a\"\nfrom = \"b\"") + &filter("name = \"b\"");
    check(&job(&ring), 11, &["cycle: stage `a` reads stage `b` reads stage `a`"]);
    check(&(job(&(filter("name = \"a\"") + &filter(""))) + "from = \"a\""), 11, &["nothing reads stage 2"]);
    let diamond = |n: u32| {
        filter(&format!("name = \"a{n}\""))
            + &filter(&format!("name = \"b{n}\""))
            + &filter(&format!("from = [\"a{n}\", \"b{n}\"]"))
    };
    check(&job(&(0..40).map(diamond).collect::<String>()), 123, &["over 1000 routes"]);
}

#[test]
fn wrong_rules_are_named() {
    let rule =
        |keys: &str| job(&format!("[[stage]]\ntype = \"rules\"\nname = \"r\"\n[[stage.rule]]\nname = \"odd\"\n{keys}"));
    check(&rule("when = \"cnt(*) > 1\""), 12, &["rule `odd`: there is no function `cnt`"]);
    check(&rule(""), 10, &["needs `when`, `sequence` or `not_followed_by`"]);
    check(&rule("when = \"true\"\nsequence = [\"a\"]"), 13, &["both `when` and `sequence`"]);
    check(&rule("when = \"true\"\ndays = 2\nwithin = \"1d\""), 14, &["not a key of a streak"]);
    check(&rule("not_followed_by = \"a\""), 10, &["needs `within`"]);
    check(&rule("when = \"true\"\nkey = \"k\""), 13, &["belongs to the stage"]);
    check(&rule("when = \"true\"\nwhere = \"count(*) > 1\""), 13, &["rule `odd`: an aggregate can't stand"]);
    check(&rule("when = \"true\"\n[[stage.rule]]\nname = \"odd\"\nwhen = \"true\""), 14, &["already has a rule"]);
}

#[test]
fn no_output_may_destroy_another_file_of_the_job() {
    check(&job("").replace("out.jsonl", "./in.jsonl"), 10, &["would overwrite the input"]);
    check(&job("").replace("in.jsonl", "*.jsonl"), 10, &["would overwrite the input"]);
    check(&job("").replace("out.jsonl", "job.toml"), 10, &["overwrite the job file"]);
    check(&format!("rejects = \"out.jsonl\"\n{}", job("")), 11, &["writes this file twice"]);
}

#[test]
fn only_secrets_that_are_set_are_read() {
    check(&job("").replace("in.jsonl", "${HOME}/in"), 4, &["not a secret"]);
    check(&job("").replace("in.jsonl", "${KEYWEIR_SECRET_OTHER}"), 4, &["KEYWEIR_SECRET_OTHER is not set"]);
}

#[cfg(unix)]
#[test]
fn confined_paths_stay_inside_their_folder() {
    let folder = Folder::with(&[("files/in.jsonl", ""), ("files/days/1.jsonl", ""), ("private/in.jsonl", "")]);
    for (link, target) in
        [("door", "private"), ("days/2.csv", "private/in.jsonl"), ("dangling", "private/new"), ("near", "files/days")]
    {
        std::os::unix::fs::symlink(folder.path(target), folder.path("files").join(link)).unwrap();
    }
    let parse = |old: &str, new: &str| JobFile::parse_confined(&job("").replace(old, new), Some(&folder.path("files")));
    let absolute = |name: &str| folder.path(name).display().to_string();
    for path in ["days/*.jsonl", "near/1.jsonl", &absolute("files/in.jsonl")] {
        parse("in.jsonl", path).unwrap();
    }
    let inputs = ["../private/in.jsonl", &absolute("private/in.jsonl"), "door/in.jsonl", "*/in.jsonl", "days/*", "-"];
    let outputs = ["door/new.jsonl", "dangling", "days/2.csv", "missing/../../new.jsonl"];
    for (old, new) in inputs.map(|path| ("in.jsonl", path)).into_iter().chain(outputs.map(|path| ("out.jsonl", path))) {
        assert!(parse(old, new).unwrap_err().to_string().contains("leads outside"), "{new}");
    }
    assert!(JobFile::parse_confined(&job(""), None).unwrap_err().to_string().contains("--files"));
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let (folder, mut random) = (Folder::with(&[]), fastrand::Rng::with_seed(4));
    let whole: Vec<char> = job(&format!("{WINDOW}having = \"total > 1 AND k LIKE 'é%'\"")).chars().collect();
    let mut refused = 0;
    for _ in 0..400 {
        let mut damaged = whole.clone();
        let at = random.usize(..damaged.len() - 3);
        damaged.splice(at..at + random.usize(..3), random.choice("é\"'[]\r\n=.(\0\\".chars().collect::<Vec<_>>()));
        if let Err(error) = folder.parse(&String::from_iter(damaged)) {
            assert!(error.to_string().starts_with("job.toml, line "), "{error}");
            refused += 1;
        }
    }
    assert!(refused > 300);
}
