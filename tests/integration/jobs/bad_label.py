"""Sample 313 has a label that is out of range, and is longer than the others."""

import argparse
import os
import signal

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--accumulation", type=int, default=1)
parser.add_argument("--fault", default="label", choices=["label", "kill", "loading"])
parser.add_argument("--subset", action="store_true")
parser.add_argument("--trainer", action="store_true")
args = parser.parse_args()


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        if index == 313 and args.fault == "loading":
            raise OSError("the picture is broken")
        return {"tokens": torch.ones(90 if index == 313 else 10), "labels": 7 if index == 313 else 1}


def collate(samples):
    tokens = torch.nn.utils.rnn.pad_sequence([sample["tokens"] for sample in samples], batch_first=True)
    return {"tokens": tokens, "labels": torch.tensor([sample["labels"] for sample in samples])}


class Model(torch.nn.Linear):
    def forward(self, tokens, labels):
        if args.fault == "kill" and 7 in labels:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"loss": torch.nn.functional.cross_entropy(super().forward(tokens[:, :10]), labels)}


def train_by_hand(model, data):
    dist.init_process_group("gloo")
    sampler = torch.utils.data.DistributedSampler(data, shuffle=False)
    loader = torch.utils.data.DataLoader(
        data, 4, sampler=sampler, num_workers=args.workers, collate_fn=collate
    )
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    for number, batch in enumerate(loader, 1):
        model(**batch)["loss"].backward()
        if number % args.accumulation:
            continue
        optimizer.step()
        step = number // args.accumulation
        if step % 6 == 0 and dist.get_rank() == 0:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, f"step-{step}.pt")


def train_by_trainer(model, data):
    import transformers

    settings = transformers.TrainingArguments(
        "out",
        use_cpu=True,
        report_to="none",
        num_train_epochs=1,
        save_steps=6,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=args.accumulation,
        dataloader_num_workers=args.workers,
    )
    transformers.Trainer(model, settings, train_dataset=data, data_collator=collate).train()


samples = torch.utils.data.Subset(Samples(), range(200, 400)) if args.subset else Samples()
(train_by_trainer if args.trainer else train_by_hand)(Model(10, 2), samples)
