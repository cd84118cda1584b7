//! Loads an image from a file of the task's, as `docker save` writes them.

use std::io;

use bollard::{models::ImageInspect, query_parameters::ImportImageOptions};
use bytes::BytesMut;
use futures_util::{StreamExt, stream};
use tokio::{fs::File, io::AsyncReadExt};

use super::{Failure, Images, Refusal};
use crate::prepare::site::Site;

const PIECE_BYTES: usize = 256 * 1024;

impl Images {
    pub(super) async fn load(&self, archive: Site, name: &str) -> Result<ImageInspect, Failure> {
        let refused = |why| Failure::Refused(Refusal::Other, why);
        let file = crate::blocking(move || archive.read()).await;
        let file = File::from_std(file.map_err(|error| refused(format!("the file that `load` names: {error}")))?);
        let pieces = stream::try_unfold(file, |mut file| async move {
            let mut piece = BytesMut::with_capacity(PIECE_BYTES);
            let count = file.read_buf(&mut piece).await?;
            io::Result::Ok((count > 0).then(|| (piece.freeze(), file)))
        });
        let options = ImportImageOptions { quiet: true, ..Default::default() };
        let mut progress = self.client.api()?.import_image_stream(options, pieces, None).boxed();
        while progress.next().await.transpose()?.is_some() {}
        self.inspect(name).await?.ok_or_else(|| refused("the file that `load` names holds no such image".to_owned()))
    }
}
