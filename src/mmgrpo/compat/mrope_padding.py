"""Position ids for a batch whose rows are all equally long.

Fault (verl#7899): verl lets torch guess which axis of the (4, length) mrope ids is ragged. With equal
lengths torch picks the 4, and the actor crashes when it splits the rows.
Needless: from the verl release that closes verl#7899; 0.9.1 has the fault.
"""

from typing import Any

import torch


def repair(padding: Any) -> None:
    remove_padding = padding.left_right_2_no_padding

    def with_ragged_positions(batch: Any) -> Any:
        positions = batch["position_ids"]
        unpadded = remove_padding(batch)
        if positions.dim() == 3:
            attended = unpadded["attention_mask"].bool()
            tokens = torch.cat([row[:, kept] for row, kept in zip(positions, attended, strict=True)], dim=1)
            starts = torch.nn.functional.pad(attended.sum(dim=1).cumsum(dim=0), (1, 0))
            unpadded["position_ids"] = torch.nested.nested_tensor_from_jagged(tokens, starts, jagged_dim=2)
        return unpadded

    padding.left_right_2_no_padding = with_ragged_positions
