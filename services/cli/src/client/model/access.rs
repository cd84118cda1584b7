//! Policies and tokens.

use drayman_events::Timestamp;

use super::objects;

objects! {
    Policy {
        name: String,
        description: String,
        rules: String,
    }

    Token {
        accessor_id "AccessorID": String,
        secret_id "SecretID": String,
        name: String,
        kind "Type": String,
        policies: Vec<String>,
        create_time: Timestamp,
        expiration_time: Option<Timestamp>,
    }
}
