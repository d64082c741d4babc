//! The values that the server's text stands for. They are those that a query's rows have.

use keyweir_state::Value;

use crate::format::json_value;

#[derive(Clone, Copy, Default)]
enum Kind {
    Truth,
    Number,
    Time,
    Json,
    #[default]
    Text,
}

#[derive(Clone, Copy, Default)]
pub(super) struct CellType {
    kind: Kind,
    is_array: bool,
}

impl CellType {
    /// `category` is the letter that the catalogue has for the type, or for that of an array's items.
    pub fn new(is_array: bool, category: &str, is_json: bool) -> Self {
        let kind = match category {
            _ if is_json => Kind::Json,
            "B" => Kind::Truth,
            "N" => Kind::Number,
            "D" => Kind::Time,
            _ => Kind::Text,
        };
        Self { kind, is_array }
    }

    pub fn value(self, text: &str) -> Value {
        // An array whose first index isn't 1 starts with its bounds.
        let items = text.find('{').filter(|_| self.is_array).and_then(|start| self.array(&mut &text[start..]));
        items.unwrap_or_else(|| self.scalar(text))
    }

    fn scalar(self, text: &str) -> Value {
        match self.kind {
            Kind::Truth => (text == "t").into(),
            Kind::Number => text.parse().map_or_else(|_| text.into(), Value::Number),
            Kind::Time if text.ends_with(" BC") && !text.contains(':') => text.into(),
            Kind::Time => {
                format!("{}{}", text.replacen(' ', "T", 1), if text.ends_with("+00") { ":00" } else { "" }).into()
            }
            Kind::Json => json_value(text.replace('\n', " ").trim()).unwrap_or_else(|_| text.into()),
            Kind::Text => text.into(),
        }
    }

    /// Takes an array such as `{1,NULL,"a \"b\""}` from the start of `text`. The server nests at most six.
    fn array(self, text: &mut &str) -> Option<Value> {
        let mut items = Vec::new();
        while !text.starts_with('}') && !text.starts_with("{}") {
            *text = text.get(1..)?;
            items.push(match text.chars().next()? {
                '{' => self.array(text)?,
                '"' => self.scalar(&quoted_item(text)?),
                _ => {
                    let item;
                    (item, *text) = text.split_at(text.find([',', '}'])?);
                    if item == "NULL" { Value::Null } else { self.scalar(item) }
                }
            });
        }
        *text = text.split_once('}')?.1;
        Some(Value::List(items.into()))
    }
}

fn quoted_item(text: &mut &str) -> Option<String> {
    let (mut characters, mut item) = (text[1..].chars(), String::new());
    loop {
        match characters.next()? {
            '"' => break,
            '\\' => item.push(characters.next()?),
            other => item.push(other),
        }
    }
    *text = characters.as_str();
    Some(item)
}

#[test]
fn arrays_become_lists() {
    let json = |category, text| CellType::new(true, category, false).value(text).to_json();
    assert_eq!(json("N", "{{1,2.50},{NULL,NaN}}"), r#"[[1,2.5],[null,"NaN"]]"#);
    assert_eq!(json("S", r#"[0:2]={"a \"}\", b","NULL",é}"#), r#"["a \"}\", b","NULL","é"]"#);
    assert_eq!(json("D", r#"{"2025-03-03 10:00:00+00"}"#), r#"["2025-03-03T10:00:00+00:00"]"#);
    assert_eq!((json("S", "{}"), json("S", "{a")), ("[]".to_owned(), r#""{a""#.to_owned()));
}
