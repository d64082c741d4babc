//! What is wrong with a job file, and where.

use std::fmt::{self, Display};
use std::ops::Range;
use std::path::PathBuf;

use keyweir_behaviours::expression::ExpressionError;

/// How many characters of a line are shown on each side of where a mistake starts.
const SHOWN_CHARACTERS: usize = 120;
/// A file that is no job file at all could have a mistake on every line.
const SHOWN_MISTAKES: usize = 20;

/// A job file can't be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobFileError {
    /// The file could not be read.
    #[error("the job file {} can't be read: {cause}", path.display())]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// Why.
        cause: std::io::Error,
    },
    /// The file has mistakes.
    #[error("{}", show_all(file, mistakes))]
    #[non_exhaustive]
    Wrong {
        /// What the message calls the file.
        file: String,
        /// The mistakes, in the order of their lines. There is at least one.
        mistakes: Vec<Mistake>,
    },
}

impl JobFileError {
    /// The file at `path` could not be read.
    pub fn unreadable(path: impl Into<PathBuf>, cause: std::io::Error) -> Self {
        Self::Unreadable { path: path.into(), cause }
    }
}

fn show_all(file: &str, mistakes: &[Mistake]) -> String {
    let mut shown: Vec<_> = mistakes.iter().take(SHOWN_MISTAKES).map(|mistake| format!("{file}, {mistake}")).collect();
    if mistakes.len() > SHOWN_MISTAKES {
        shown.push(format!("and {} more mistakes", mistakes.len() - SHOWN_MISTAKES));
    }
    shown.join("\n\n")
}

/// One mistake in a job file. It displays with its line, the text at fault and a suggestion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    line: usize,
    problem: String,
    hint: Option<String>,
    excerpt: String,
    /// The characters of the excerpt that are at fault.
    marked: Range<usize>,
}

impl Mistake {
    /// Its line, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }

    /// What is wrong.
    pub fn problem(&self) -> &str {
        &self.problem
    }

    /// What to do about it, unless the problem already says.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// Its line, or the part of a long one that is around it, and which characters of that are at fault.
    pub fn excerpt(&self) -> (&str, Range<usize>) {
        (&self.excerpt, self.marked.clone())
    }
}

impl Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { line, problem, hint, excerpt, marked } = self;
        let marks = " ".repeat(marked.start) + &"^".repeat(marked.len().max(1));
        write!(formatter, "line {line}: {problem}\n{line:>5} | {excerpt}\n      | {marks}")?;
        hint.as_ref().map_or(Ok(()), |hint| write!(formatter, " {hint}"))
    }
}

/// A mistake at some bytes of the file, before its line has been looked up.
#[derive(Clone, Debug)]
pub struct SpannedError {
    span: Range<usize>,
    problem: String,
    hint: Option<String>,
    /// The expression at fault, which narrows the span if it is spelt the same there.
    expression: Option<String>,
    /// Narrows it further.
    word: Option<String>,
}

impl SpannedError {
    /// A `problem` with the bytes in `span`.
    pub fn new(span: &Range<usize>, problem: impl Display) -> Self {
        Self { span: span.clone(), problem: problem.to_string(), hint: None, expression: None, word: None }
    }

    pub(crate) fn in_expression(span: &Range<usize>, error: ExpressionError) -> Self {
        let ExpressionError { expression, problem, hint, word } = error;
        Self { span: span.clone(), problem, hint, expression: Some(expression), word }
    }

    /// Says what the problem is with.
    pub fn about(self, subject: impl Display) -> Self {
        Self { problem: format!("{subject}: {}", self.problem), ..self }
    }

    /// Says what to do.
    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    fn locate(mut self, text: &str) -> Mistake {
        let start = text.floor_char_boundary(self.span.start);
        let span = start..text.floor_char_boundary(self.span.end).max(start);
        let span = self.expression.iter().chain(&self.word).fold(span, |span, word| {
            find_word(&text[span.clone()], word)
                .map_or(span.clone(), |word| span.start + word.start..span.start + word.end)
        });
        // Only one line is shown, which may then not be the one with the expression.
        if let Some(expression) = self.expression.filter(|_| text[span.clone()].contains('\n')) {
            let one_line = expression.split_whitespace().collect::<Vec<_>>().join(" ");
            self.problem += &format!(", in `{}`", one_line.chars().take(2 * SHOWN_CHARACTERS).collect::<String>());
        }

        let line_start = text[..span.start].rfind('\n').map_or(0, |end| end + 1);
        let rest = text[span.start..].lines().next().unwrap_or_default();
        let before = &text[line_start..span.start];
        let indent = before.chars().count().min(SHOWN_CHARACTERS);
        let characters =
            before.chars().skip(before.chars().count() - indent).chain(rest.chars().take(SHOWN_CHARACTERS));
        let length = rest[..span.len().min(rest.len())].chars().count().min(SHOWN_CHARACTERS);
        Mistake {
            line: text[..span.start].matches('\n').count() + 1,
            problem: self.problem,
            hint: self.hint,
            excerpt: characters.map(|character| if character.is_control() { ' ' } else { character }).collect(),
            marked: indent..indent + length,
        }
    }
}

fn find_word(text: &str, word: &str) -> Option<Range<usize>> {
    let is_inside_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut uses = text.match_indices(word).map(|(start, _)| start..start + word.len());
    uses.find(|found| !text[..found.start].ends_with(is_inside_word) && !text[found.end..].starts_with(is_inside_word))
}

/// Gathers flaws, so that one run shows as many as can be told apart.
#[derive(Debug, Default)]
pub struct SpannedErrors(Vec<SpannedError>);

impl SpannedErrors {
    /// Notes one more.
    pub fn add(&mut self, flaw: SpannedError) {
        self.0.push(flaw);
    }

    /// The value, or `None` once its flaw is noted.
    pub fn note<T>(&mut self, result: Result<T, impl Into<SpannedErrors>>) -> Option<T> {
        result.map_err(|flaws| self.0.extend(flaws.into().0)).ok()
    }

    /// An error if any flaw was noted.
    pub fn check(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }

    /// Says what they are all about.
    pub fn about(self, subject: &str) -> Self {
        Self(self.0.into_iter().map(|flaw| flaw.about(subject)).collect())
    }

    /// Looks each up in the `text` of the job file that messages call `file`.
    pub fn locate(self, file: &str, text: &str) -> JobFileError {
        let mut mistakes: Vec<_> = self.0.into_iter().map(|flaw| flaw.locate(text)).collect();
        mistakes.sort_by_key(Mistake::line);
        JobFileError::Wrong { file: file.to_owned(), mistakes }
    }
}

/// For a stored plan, which has no lines to point at.
impl Display for SpannedErrors {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .write_str(&self.0.iter().take(SHOWN_MISTAKES).map(SpannedError::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl Display for SpannedError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.problem)?;
        self.hint.iter().try_for_each(|hint| write!(formatter, "; {hint}"))
    }
}

impl From<SpannedError> for SpannedErrors {
    fn from(flaw: SpannedError) -> Self {
        Self(vec![flaw])
    }
}
