use bytes::Bytes;

/// What goes into or comes out of one column.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Integer(i64),
    Text(String),
    /// Text from a JSON column, which does not compare as text does.
    Json(String),
    Binary(Bytes),
}

impl Value {
    pub fn into_bytes(self) -> Option<Bytes> {
        match self {
            Self::Null => None,
            Self::Integer(number) => Some(number.to_string().into()),
            Self::Text(text) | Self::Json(text) => Some(text.into()),
            Self::Binary(bytes) => Some(bytes),
        }
    }
}

/// One row, read from left to right.
#[derive(Debug, Default)]
pub struct Record(std::vec::IntoIter<Value>);

impl FromIterator<Value> for Record {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(Vec::from_iter(values).into_iter())
    }
}

impl IntoIterator for Record {
    type Item = Value;
    type IntoIter = std::vec::IntoIter<Value>;

    fn into_iter(self) -> Self::IntoIter {
        self.0
    }
}

impl Record {
    /// How many columns are left.
    pub fn columns(&self) -> usize {
        self.0.len()
    }

    pub fn value(&mut self) -> Value {
        self.0.next().unwrap_or_default()
    }

    pub fn integer(&mut self) -> Option<i64> {
        match self.value() {
            Value::Integer(number) => Some(number),
            other => str::from_utf8(&other.into_bytes()?).ok()?.parse().ok(),
        }
    }

    /// An integer that is zero if missing or out of range.
    pub fn count<N: TryFrom<i64> + Default>(&mut self) -> N {
        self.integer().and_then(|number| number.try_into().ok()).unwrap_or_default()
    }

    /// The age of a time that was selected with [`super::Dialect::until`].
    pub fn seconds_ago(&mut self) -> u64 {
        self.integer().map_or(0, |micros| micros.min(0).unsigned_abs() / 1_000_000)
    }

    pub fn text(&mut self) -> Option<String> {
        self.value().into_bytes().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }
}
