_base_ = "parts.py"
_url = "https://drive.google.com/uc?id=1dkU-8Y8K7yZaZjwelVUsxAbBf7JmOX9j"
data = dict(
    preparation="paper",
    domains={
        name: dict(type="PartFolder", path=f"PointSegDAdataset/{name}", url=url)
        for name, url in dict.fromkeys(["adobe", "faust", "mit", "scape"], _url).items()
    },
)
train_dataloader = dict(steps_per_epoch="shorter")
