_model = dict(objectives=dict(domain=dict(type="DomainAdversary")))
