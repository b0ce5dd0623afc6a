//! A tensor whose rows come from several threads.

use std::io::{Seek, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::mpsc::sync_channel;
use std::vec::Vec;
use std::{thread, vec};

use super::{WriteError, Writer};
use crate::{Layout, Role};

/// The elements in a piece, roughly: enough to hide the cost of a hand-over, and few enough that a
/// small matrix keeps several threads busy.
const PIECE_ELEMENTS: u64 = 1 << 16;

impl<W: Write + Seek> Writer<W> {
    /// Writes a tensor of the last record, in pieces of whole rows that up to `threads` threads make.
    ///
    /// `make` gets the numbers of some rows, counted through the whole stack but all in one matrix of
    /// it, and zeros to write them over. `take` gets what each call returned, in order and on the
    /// calling thread. The pieces depend on the shape alone, so sums taken there do not depend on
    /// `threads`. Each thread holds at most two pieces. The first error in order ends the work.
    pub fn tensor_in_parallel<T: Send, E: From<WriteError> + Send>(
        &mut self,
        role: Role,
        layout: Layout,
        threads: NonZeroUsize,
        make: impl Fn(Range<u64>, &mut [u8]) -> Result<T, E> + Sync,
        mut take: impl FnMut(T),
    ) -> Result<(), E> {
        let tensor = self.begin_tensor(role, layout)?;
        let (rows, step) =
            (u64::from(tensor.shape.rows), PIECE_ELEMENTS.div_ceil(tensor.shape.columns.into()));
        let pieces = (0..u64::from(tensor.shape.stack)).flat_map(move |matrix| {
            let end = (matrix + 1) * rows;
            (matrix * rows..end).step_by(step as usize).map(move |row| row..end.min(row + step))
        });
        let threads = pieces.clone().take(threads.get()).count();
        let make = |rows: Range<u64>| {
            let mut bytes = vec![0; ((rows.end - rows.start) * tensor.row_bytes()) as usize];
            make(rows, &mut bytes).map(|result| (bytes, result))
        };

        thread::scope(|scope| -> Result<(), E> {
            let start = |first| {
                let (sender, receiver) = sync_channel(1);
                let mut made = pieces.clone().skip(first).step_by(threads).map(&make);
                // Sending fails once the receiver is gone, which is how an error stops the thread.
                scope.spawn(move || made.try_for_each(|piece| sender.send(piece)).is_ok());
                receiver
            };
            let receivers: Vec<_> = (0..threads).map(start).collect();
            for piece in receivers.iter().cycle().map_while(|receiver| receiver.recv().ok()) {
                let (bytes, result) = piece?;
                self.write(&bytes)?;
                take(result);
            }
            Ok(())
        })?;
        Ok(self.close_tensor()?)
    }
}
