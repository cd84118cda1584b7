use drayman_events::wire::FileInfo;
use rustix::fs::FileType;
use serde_json::{Value, json};

pub fn info(file: &FileInfo, is_text: Option<bool>) -> Value {
    json!({
        "Name": String::from_utf8_lossy(&file.name),
        "IsDir": FileType::from_raw_mode(file.mode) == FileType::Directory,
        "Size": file.size,
        "FileMode": mode(file.mode),
        "ModTime": file.modified.to_string(),
        "ContentType": match is_text {
            Some(true) if file.name.ends_with(b".json") => "application/json",
            Some(true) => "text/plain; charset=utf-8",
            Some(false) => "application/octet-stream",
            None => "",
        },
    })
}

/// As Go writes it.
fn mode(mode: u32) -> String {
    let kind = match FileType::from_raw_mode(mode) {
        FileType::RegularFile => "",
        FileType::Directory => "d",
        FileType::Symlink => "L",
        FileType::Fifo => "p",
        FileType::Socket => "S",
        FileType::BlockDevice => "D",
        FileType::CharacterDevice => "Dc",
        FileType::Unknown => "?",
    };
    let letters = "ugtrwxrwxrwx".chars().zip((0..12).rev());
    let letters: String = letters.map(|(letter, bit)| if mode >> bit & 1 == 1 { letter } else { '-' }).collect();
    let (special, permissions) = letters.split_at(3);
    format!("{:->1}{permissions}", kind.to_owned() + &special.replace('-', ""))
}
