//! Reads `access.format`. The errors are worded as php-fpm words them.

use std::mem;

use super::{CpuShare, Escape, Field, Format, MAX_LINE, RESERVED_PER_VALUE, SizeUnit, Template, TimeUnit};

impl Format {
    pub fn parse(source: &str) -> Result<Self, String> {
        let text = Template::text(source)?;
        let json = Template::json(&text)?;
        Ok(Self { text, json })
    }
}

impl Template {
    fn new(fields: Vec<(String, Field)>, ending: String) -> Result<Self, String> {
        let reserved = fields.iter().map(|(before, _)| before.len() + RESERVED_PER_VALUE).sum::<usize>() + ending.len();
        if reserved > MAX_LINE {
            return Err(format!("the access.format does not fit in a line of {MAX_LINE} bytes"));
        }
        Ok(Self { fields, ending, reserved })
    }

    fn text(mut source: &str) -> Result<Self, String> {
        let mut fields = Vec::new();
        let mut fixed = String::new();
        while let Some((before, mut rest)) = source.split_once('%') {
            fixed.push_str(before);
            let mut modifier = "";
            while let Some(braced) = rest.strip_prefix('{') {
                (modifier, rest) = braced
                    .split_once('}')
                    .filter(|(_, after)| !after.is_empty())
                    .ok_or("missing closing embrace in the access.format")?;
            }
            let mut characters = rest.chars();
            match characters.next() {
                // php-fpm lets a format end in a lone percent sign.
                None => {}
                Some('%') => fixed.push(unmodified('%', '%', modifier)?),
                Some(letter) => fields.push((mem::take(&mut fixed), Field::parse(letter, modifier)?)),
            }
            source = characters.as_str();
        }
        Self::new(fields, fixed + source)
    }

    /// One key a placeholder, where it first appears. The format's own text is only punctuation and is left out.
    fn json(text: &Self) -> Result<Self, String> {
        let mut keyed: Vec<(String, &Field)> = Vec::new();
        for (_, field) in &text.fields {
            if let Some(key) = field.key().filter(|_| keyed.iter().all(|(_, earlier)| *earlier != field)) {
                keyed.push((key, field));
            }
        }
        let fields = keyed.iter().enumerate().map(|(index, (key, field))| {
            let opening = if index == 0 { '{' } else { ',' };
            // Only a time can come twice under one name: once for each strftime format.
            let repeats = keyed[..index].iter().filter(|(earlier, _)| earlier == key).count();
            let suffix = if repeats == 0 { String::new() } else { format!("_{}", repeats + 1) };
            (format!("{opening}\"{}{suffix}\":", Escape::Json.apply(key)), (*field).clone())
        });
        Self::new(fields.collect(), if keyed.is_empty() { "{}" } else { "}" }.to_owned())
    }
}

impl Field {
    fn parse(letter: char, modifier: &str) -> Result<Self, String> {
        let given = (!modifier.is_empty()).then(|| modifier.to_owned());
        let unnamed = |what| format!("the name of the {what} must be set between embraces for %{letter}");
        let refuse = |allowed| format!("only {allowed} are allowed as a modifier for %{letter} ('{modifier}')");
        let unit = modifier.to_ascii_lowercase();
        let time_unit = || match unit.as_str() {
            "" | "seconds" => Ok(TimeUnit::Seconds),
            "milli" | "milliseconds" | "mili" | "miliseconds" => Ok(TimeUnit::Milliseconds),
            "micro" | "microseconds" => Ok(TimeUnit::Microseconds),
            _ => Err(refuse("'seconds', 'milli', 'milliseconds', 'micro' or 'microseconds'")),
        };
        let plain = |field| unmodified(field, letter, modifier);
        match letter {
            'C' => match unit.as_str() {
                "" | "total" => Ok(Self::Cpu(CpuShare::Total)),
                "user" => Ok(Self::Cpu(CpuShare::User)),
                "system" => Ok(Self::Cpu(CpuShare::System)),
                _ => Err(refuse("'total', 'user' or 'system'")),
            },
            'M' => match unit.as_str() {
                "" | "bytes" => Ok(Self::Memory(SizeUnit::Bytes)),
                "kilo" | "kilobytes" => Ok(Self::Memory(SizeUnit::Kilobytes)),
                "mega" | "megabytes" => Ok(Self::Memory(SizeUnit::Megabytes)),
                _ => Err(refuse("'bytes', 'kilo', 'kilobytes', 'mega' or 'megabytes'")),
            },
            'd' => time_unit().map(Self::Duration),
            'w' => time_unit().map(Self::Waited),
            'e' => given.map(Self::Param).ok_or_else(|| unnamed("environment variable")),
            'o' => given.map(Self::Header).ok_or_else(|| unnamed("header")),
            't' => Ok(Self::Started(given)),
            'T' => Ok(Self::Now(given)),
            'f' => plain(Self::Script),
            'l' => plain(Self::ContentLength),
            'm' => plain(Self::Method),
            'n' => plain(Self::Pool),
            'p' => plain(Self::Pid),
            'P' => plain(Self::ParentPid),
            'q' => plain(Self::Query),
            'Q' => plain(Self::QueryMark),
            'r' => plain(Self::Uri),
            'R' => plain(Self::Peer),
            's' => plain(Self::Status),
            'u' => plain(Self::User),
            _ => Err(format!("Invalid token in the access.format (%{letter})")),
        }
    }

    fn key(&self) -> Option<String> {
        let timed = |name, unit| match unit {
            TimeUnit::Seconds => format!("{name}_seconds"),
            TimeUnit::Milliseconds => format!("{name}_ms"),
            TimeUnit::Microseconds => format!("{name}_us"),
        };
        let key = match self {
            Self::QueryMark => return None,
            Self::Duration(unit) => &timed("duration", *unit),
            Self::Waited(unit) => &timed("wait", *unit),
            Self::Param(name) => &format!("param_{name}"),
            Self::Header(name) => &format!("header_{name}"),
            Self::Cpu(CpuShare::Total) => "cpu_percent",
            Self::Cpu(CpuShare::User) => "cpu_user_percent",
            Self::Cpu(CpuShare::System) => "cpu_system_percent",
            Self::Memory(SizeUnit::Bytes) => "memory_bytes",
            Self::Memory(SizeUnit::Kilobytes) => "memory_kib",
            Self::Memory(SizeUnit::Megabytes) => "memory_mib",
            Self::Started(_) => "time",
            Self::Now(_) => "finished",
            Self::Script => "script",
            Self::ContentLength => "content_length",
            Self::Method => "method",
            Self::Pool => "pool",
            Self::Pid => "pid",
            Self::ParentPid => "parent_pid",
            Self::Query => "query",
            Self::Uri => "uri",
            Self::Peer => "peer",
            Self::Status => "status",
            Self::User => "user",
        };
        Some(key.to_owned())
    }
}

fn unmodified<T>(value: T, letter: char, modifier: &str) -> Result<T, String> {
    if modifier.is_empty() { Ok(value) } else { Err(format!("embrace is not allowed for modifier %{letter}")) }
}
