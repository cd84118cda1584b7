use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a signal")]
pub struct UnknownSignal(String);

macro_rules! signals {
    ($($variant:ident $name:literal $number:literal,)*) => {
        /// A Linux signal that a job may name.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        pub enum Signal {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Signal {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Its number on x86 and Arm.
            pub const fn number(self) -> i32 {
                match self {
                    $(Self::$variant => $number,)*
                }
            }
        }
    };
}

signals! {
    Hup "SIGHUP" 1,
    Int "SIGINT" 2,
    Quit "SIGQUIT" 3,
    Ill "SIGILL" 4,
    Trap "SIGTRAP" 5,
    Abrt "SIGABRT" 6,
    Bus "SIGBUS" 7,
    Fpe "SIGFPE" 8,
    Kill "SIGKILL" 9,
    Usr1 "SIGUSR1" 10,
    Segv "SIGSEGV" 11,
    Usr2 "SIGUSR2" 12,
    Pipe "SIGPIPE" 13,
    Alrm "SIGALRM" 14,
    Term "SIGTERM" 15,
    Cont "SIGCONT" 18,
    Stop "SIGSTOP" 19,
    Tstp "SIGTSTP" 20,
    Ttin "SIGTTIN" 21,
    Ttou "SIGTTOU" 22,
    Xcpu "SIGXCPU" 24,
    Xfsz "SIGXFSZ" 25,
    Prof "SIGPROF" 27,
    Winch "SIGWINCH" 28,
    Io "SIGIO" 29,
    Sys "SIGSYS" 31,
}

impl fmt::Display for Signal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl FromStr for Signal {
    type Err = UnknownSignal;

    /// In any case, with or without `SIG`.
    fn from_str(text: &str) -> Result<Self, UnknownSignal> {
        let named = |signal: &Self| [signal.name(), &signal.name()[3..]].iter().any(|n| n.eq_ignore_ascii_case(text));
        Self::ALL.iter().copied().find(named).ok_or_else(|| UnknownSignal(text.to_owned()))
    }
}
