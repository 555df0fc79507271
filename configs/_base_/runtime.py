default_scope = "pcda"
randomness = dict(seed=0)
default_hooks = dict(
    progress=dict(type="Progress"),
    schedule=dict(type="ParamSchedulerHook"),
    pseudo_labels=dict(type="RenewPseudoLabels"),
    checkpoints=dict(type="KeepCheckpoints"),
    early_stop=dict(type="EarlyStop", begin=0.5, patience=0.25),
    # Each of these does nothing unless the option in its comment is set.
    simulator=dict(type="FitSimulator"),  # train_dataloader.degrade
    trust=dict(type="FitTrust"),  # model.trust
    ood_detector=dict(type="FitOODDetector"),  # model.reject
    temperature=dict(type="FitTemperature"),  # data.labels
    temperature_reset=dict(type="ResetTemperature"),  # data.labels
)
