"""Trains one tiny model with the framework named, and saves each rank's weights: frameworks.py NAME PREFIX"""

import os
import sys

import torch


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def forward(self, x, labels):
        return {"loss": torch.nn.functional.mse_loss(self.layer(x), labels)}


def with_trainer(model, data):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        "trainer",
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=4,
        save_strategy="no",
        report_to=[],
        learning_rate=0.1,
    )
    Trainer(model, arguments, train_dataset=data).train()


def with_accelerate(model, data):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = torch.utils.data.DataLoader(data, batch_size=8)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), loader)
    for batch in loader:
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
        optimizer.zero_grad()


def with_lightning(model, data):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True)
    trainer.fit(Module(), torch.utils.data.DataLoader(data, batch_size=8))


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Regression()
    untrained = model.layer.weight.clone()
    data = [{"x": x, "labels": x.sum(0, keepdim=True)} for x in torch.randn(64, 4)]
    globals()[f"with_{sys.argv[1]}"](model, data)
    assert torch.distributed.get_world_size() == 2 and not torch.equal(untrained, model.layer.weight)
    with open(f"{sys.argv[2]}{os.environ['RANK']}", "w") as file:
        print([parameter.tolist() for parameter in model.parameters()], file=file)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
