commands:
  describe: [--json]
  evaluate: [--json]
  fetch-geant4-data: []
  fit: [--config]
  predict: [--output]
  prepare: [--output]
  report: [--target-accuracy]
  score: [--report, --json]
  simulate: [--events, --seed, --output, --workers]
  sweep: [--launcher, --dry-run]
  sync: []
  workspace: []
names:
  lightning_uq.cli:main: [argv]
  lightning_uq.data:Event: [coords, energy, grid, semantic, particle, particles]
  lightning_uq.data:PARTICLE_CLASSES: []
  lightning_uq.data:Particles: [shape, pid, interaction, primary, start, end, pdg, kinetic_energy]
  lightning_uq.data:Products: [energy, semantic, clusters, particles, semantic_scheme]
  lightning_uq.data:SEMANTIC_CLASSES: []
  lightning_uq.data:describe: [path, products]
  lightning_uq.data:open_events: [path, products]
  lightning_uq.data:prepare: [path, output, products]
  lightning_uq.data:sample_path: [kind]
  lightning_uq.data:write_events: [path, events, provenance]
  lightning_uq.experiment:Run: [path]
  lightning_uq.experiment:SweepError: [message, table]
  lightning_uq.experiment:dry_run: [file, overrides]
  lightning_uq.experiment:evaluate: [run, overrides]
  lightning_uq.experiment:fit: [config]
  lightning_uq.experiment:load_config: [file, overrides]
  lightning_uq.experiment:predict: [run, path, output, overrides]
  lightning_uq.experiment:sweep: [file, overrides, launcher]
  lightning_uq.experiment:sync: [folder]
  lightning_uq.experiment:workspace: [file, overrides]
  lightning_uq.metrics:Accuracy: [num_classes]
  lightning_uq.metrics:AdaptiveCalibrationError: [num_classes, bins, mode]
  lightning_uq.metrics:BrierScore: [num_classes]
  lightning_uq.metrics:EntropyAUROC: [num_classes, curves]
  lightning_uq.metrics:EntropyWasserstein: [num_classes, curves]
  lightning_uq.metrics:ExpectedCalibrationError: [num_classes, bins]
  lightning_uq.metrics:NegativeLogLikelihood: [num_classes]
  lightning_uq.metrics:standard_metrics: [num_classes, bins]
  lightning_uq.prediction:Prediction: [probs, predicted, entropy, aleatoric, epistemic, samples, earlier]
  lightning_uq.report:report: [folder, target_accuracy]
  lightning_uq.scoring:score: [file, report]
  lightning_uq.simulation:simulate: [kind, events, seed, output, workers]
  lightning_uq:InputError: []
  lightning_uq:TrialError: []
  lightning_uq:__version__: []
settings:
  mpv: [seed, aggregate, ensemble.size, ensemble.seeds, mc_dropout.passes, evidential.kl_weight, evidential.anneal_fraction,
    evidential.logit_scale, task, method, output, data.path, data.val_fraction, data.test_fraction, data.min_val_events,
    data.split_seed, data.batch_size, data.test_batch_size, data.augment, data.num_workers, data.cache,
    data.cache_workers, data.products.energy, data.products.semantic, data.products.clusters, data.products.particles,
    data.products.semantic_scheme, optim.lr, optim.weight_decay, optim.warmup_fraction, optim.patience,
    trainer.accelerator, trainer.devices, trainer.num_nodes, trainer.strategy, trainer.precision, trainer.max_epochs,
    trainer.max_steps, trainer.limit_train_batches, trainer.accumulate_grad_batches, trainer.gradient_clip_val,
    trainer.deterministic, launch.threads, launch.parallel, slurm.partition, slurm.account, slurm.minutes,
    slurm.memory_gb, slurm.options, slurm.setup, slurm.wait, report.enabled, report.target_accuracy, wandb.mode,
    wandb.project, wandb.entity, wandb.group, wandb.timeout, graph.features, graph.scored, graph.shape,
    graph.end_points, graph.min_delta_voxels, model.architecture, model.node_width, model.edge_width,
    model.rounds, model.dropout]
  segmentation: [seed, aggregate, ensemble.size, ensemble.seeds, mc_dropout.passes, evidential.kl_weight,
    evidential.anneal_fraction, evidential.logit_scale, task, method, output, data.path, data.val_fraction,
    data.test_fraction, data.min_val_events, data.split_seed, data.batch_size, data.test_batch_size, data.augment,
    data.num_workers, data.cache, data.cache_workers, data.products.energy, data.products.semantic, data.products.clusters,
    data.products.particles, data.products.semantic_scheme, optim.lr, optim.weight_decay, optim.warmup_fraction,
    optim.patience, trainer.accelerator, trainer.devices, trainer.num_nodes, trainer.strategy, trainer.precision,
    trainer.max_epochs, trainer.max_steps, trainer.limit_train_batches, trainer.accumulate_grad_batches,
    trainer.gradient_clip_val, trainer.deterministic, launch.threads, launch.parallel, slurm.partition,
    slurm.account, slurm.minutes, slurm.memory_gb, slurm.options, slurm.setup, slurm.wait, report.enabled,
    report.target_accuracy, wandb.mode, wandb.project, wandb.entity, wandb.group, wandb.timeout, image.context,
    model.engine, model.depth, model.filters, model.blocks, model.dropout, model.residual_dropout, model.log_energy,
    model.slope, model.norm_eps, model.norm_momentum]
  single: [seed, aggregate, ensemble.size, ensemble.seeds, mc_dropout.passes, evidential.kl_weight, evidential.anneal_fraction,
    evidential.logit_scale, task, method, output, data.path, data.val_fraction, data.test_fraction, data.min_val_events,
    data.split_seed, data.batch_size, data.test_batch_size, data.augment, data.num_workers, data.cache,
    data.cache_workers, data.products.energy, data.products.semantic, data.products.clusters, data.products.particles,
    data.products.semantic_scheme, optim.lr, optim.weight_decay, optim.warmup_fraction, optim.patience,
    trainer.accelerator, trainer.devices, trainer.num_nodes, trainer.strategy, trainer.precision, trainer.max_epochs,
    trainer.max_steps, trainer.limit_train_batches, trainer.accumulate_grad_batches, trainer.gradient_clip_val,
    trainer.deterministic, launch.threads, launch.parallel, slurm.partition, slurm.account, slurm.minutes,
    slurm.memory_gb, slurm.options, slurm.setup, slurm.wait, report.enabled, report.target_accuracy, wandb.mode,
    wandb.project, wandb.entity, wandb.group, wandb.timeout, image.context, image.always_cut_out, image.min_voxels,
    model.engine, model.depth, model.filters, model.blocks, model.dropout, model.residual_dropout, model.log_energy,
    model.slope, model.norm_eps, model.norm_momentum, model.pooling, model.head_width]
