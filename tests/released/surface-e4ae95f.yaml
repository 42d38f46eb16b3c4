commands:
  calibrate: [--json]
  combine: [--output, --json]
  describe: [--json]
  duq: [--study, --json]
  evaluate: [--json]
  fetch-geant4-data: []
  fit: [--config]
  ood: [--json, --seeds]
  predict: [--output]
  prepare: [--output]
  report: [--target-accuracy]
  scan: [--json, --seeds, --events]
  score: [--report, --json]
  simulate: [--events, --seed, --output, --workers, --species]
  sweep: [--launcher, --dry-run]
  sync: []
  workspace: []
names:
  lightning_uq.calibration:PredictionSets: [score, thresholds]
  lightning_uq.calibration:Scaling: [slopes, offsets]
  lightning_uq.calibration:fit_conformal: [probs, label, level, score, per_class, event, noise]
  lightning_uq.calibration:fit_temperature: [probs, label]
  lightning_uq.calibration:fit_vector_scaling: [probs, label, start]
  lightning_uq.cli:main: [argv]
  lightning_uq.data:Event: [coords, energy, grid, semantic, particle, particles]
  lightning_uq.data:PARTICLE_CLASSES: []
  lightning_uq.data:Particles: [shape, pid, interaction, primary, start, end, pdg, kinetic_energy]
  lightning_uq.data:Products: [energy, semantic, clusters, particles, semantic_scheme]
  lightning_uq.data:SEMANTIC_CLASSES: []
  lightning_uq.data:Shift: [rotation_deg, recombination_cm_per_mev, lifetime_ms, diffusion_mm, energy_scale,
    noise_mev, threshold_mev, dead_fraction, pitch_mm, seed]
  lightning_uq.data:describe: [path, products]
  lightning_uq.data:open_events: [path, products]
  lightning_uq.data:prepare: [path, output, products]
  lightning_uq.data:sample_path: [kind]
  lightning_uq.data:write_events: [path, events, provenance]
  lightning_uq.experiment:Run: [path]
  lightning_uq.experiment:SweepError: [message, table]
  lightning_uq.experiment:calibrate: [folder, path, overrides]
  lightning_uq.experiment:combine: [runs, overrides, output]
  lightning_uq.experiment:dry_run: [file, overrides]
  lightning_uq.experiment:duq: [run, overrides, study]
  lightning_uq.experiment:evaluate: [run, overrides]
  lightning_uq.experiment:fit: [config]
  lightning_uq.experiment:load_config: [file, overrides]
  lightning_uq.experiment:ood: [folder, sets, overrides, seeds]
  lightning_uq.experiment:predict: [run, path, output, overrides]
  lightning_uq.experiment:scan: [folder, overrides, seeds, events]
  lightning_uq.experiment:sweep: [file, overrides, launcher]
  lightning_uq.experiment:sync: [folder]
  lightning_uq.experiment:workspace: [file, overrides]
  lightning_uq.metrics:Accuracy: [num_classes]
  lightning_uq.metrics:AdaptiveCalibrationError: [num_classes, bins, mode]
  lightning_uq.metrics:BrierScore: [num_classes]
  lightning_uq.metrics:EfficiencyBands: [cut, edges, centre]
  lightning_uq.metrics:EntropyAUROC: [num_classes, curves]
  lightning_uq.metrics:EntropyWasserstein: [num_classes, curves]
  lightning_uq.metrics:ExpectedCalibrationError: [num_classes, bins]
  lightning_uq.metrics:Interval: [centre, low, high]
  lightning_uq.metrics:NegativeLogLikelihood: [num_classes]
  lightning_uq.metrics:Significance: [z, observed]
  lightning_uq.metrics:cut_for_efficiency: [scores, efficiency]
  lightning_uq.metrics:cut_significance: [scores, cut, centre]
  lightning_uq.metrics:discriminant: [samples, signal, fractions]
  lightning_uq.metrics:interval: [values, centre]
  lightning_uq.metrics:significance: [samples, label, centre]
  lightning_uq.metrics:standard_metrics: [num_classes, bins]
  lightning_uq.prediction:Prediction: [probs, predicted, entropy, aleatoric, epistemic, samples, earlier,
    extras]
  lightning_uq.report:report: [folder, target_accuracy]
  lightning_uq.scoring:score: [file, report]
  lightning_uq.simulation:simulate: [kind, events, seed, output, workers, species]
  lightning_uq.tasks:ArrayTask: [config, members]
  lightning_uq.tasks:Items: [inputs, label, variable, part]
  lightning_uq.tasks:register_task: [task]
  lightning_uq:InputError: []
  lightning_uq:TrialError: []
  lightning_uq:__version__: []
settings:
  mpv: [seed, aggregate, ensemble.size, ensemble.seeds, mc_dropout.passes, evidential.kl_weight, evidential.anneal_fraction,
    evidential.logit_scale, variational.prior_std, variational.initial_std, variational.kl_weight, variational.passes,
    task, method, output, data.path, data.val_fraction, data.test_fraction, data.calibration_fraction,
    data.min_val_events, data.max_train_events, data.split_seed, data.leave_out, data.batch_size, data.test_batch_size,
    data.augment, data.num_workers, data.cache, data.cache_workers, data.products.energy, data.products.semantic,
    data.products.clusters, data.products.particles, data.products.semantic_scheme, optim.algorithm, optim.lr,
    optim.weight_decay, optim.warmup_fraction, optim.patience, trainer.accelerator, trainer.devices, trainer.num_nodes,
    trainer.strategy, trainer.precision, trainer.max_epochs, trainer.max_steps, trainer.limit_train_batches,
    trainer.accumulate_grad_batches, trainer.gradient_clip_val, trainer.deterministic, calibration.scaling,
    conformal.level, conformal.score, conformal.per_class, shift.rotation_deg, shift.recombination_cm_per_mev,
    shift.lifetime_ms, shift.diffusion_mm, shift.energy_scale, shift.noise_mev, shift.threshold_mev, shift.dead_fraction,
    shift.pitch_mm, shift.seed, ood.path, ood.items, duq.passes, duq.items, duq.events, duq.centre, duq.signal,
    duq.fractions, duq.efficiencies, duq.edges, duq.rates, duq.angles, launch.threads, launch.parallel,
    slurm.partition, slurm.account, slurm.minutes, slurm.memory_gb, slurm.options, slurm.setup, slurm.wait,
    report.enabled, report.target_accuracy, wandb.mode, wandb.project, wandb.entity, wandb.group, wandb.timeout,
    graph.features, graph.scored, graph.shape, graph.end_points, graph.min_delta_voxels, model.architecture,
    model.node_width, model.edge_width, model.rounds, model.dropout, model.activation]
  segmentation: [seed, aggregate, ensemble.size, ensemble.seeds, mc_dropout.passes, evidential.kl_weight,
    evidential.anneal_fraction, evidential.logit_scale, variational.prior_std, variational.initial_std,
    variational.kl_weight, variational.passes, task, method, output, data.path, data.val_fraction, data.test_fraction,
    data.calibration_fraction, data.min_val_events, data.max_train_events, data.split_seed, data.leave_out,
    data.batch_size, data.test_batch_size, data.augment, data.num_workers, data.cache, data.cache_workers,
    data.products.energy, data.products.semantic, data.products.clusters, data.products.particles, data.products.semantic_scheme,
    optim.algorithm, optim.lr, optim.weight_decay, optim.warmup_fraction, optim.patience, trainer.accelerator,
    trainer.devices, trainer.num_nodes, trainer.strategy, trainer.precision, trainer.max_epochs, trainer.max_steps,
    trainer.limit_train_batches, trainer.accumulate_grad_batches, trainer.gradient_clip_val, trainer.deterministic,
    calibration.scaling, conformal.level, conformal.score, conformal.per_class, shift.rotation_deg, shift.recombination_cm_per_mev,
    shift.lifetime_ms, shift.diffusion_mm, shift.energy_scale, shift.noise_mev, shift.threshold_mev, shift.dead_fraction,
    shift.pitch_mm, shift.seed, ood.path, ood.items, duq.passes, duq.items, duq.events, duq.centre, duq.signal,
    duq.fractions, duq.efficiencies, duq.edges, duq.rates, duq.angles, launch.threads, launch.parallel,
    slurm.partition, slurm.account, slurm.minutes, slurm.memory_gb, slurm.options, slurm.setup, slurm.wait,
    report.enabled, report.target_accuracy, wandb.mode, wandb.project, wandb.entity, wandb.group, wandb.timeout,
    image.context, model.engine, model.depth, model.filters, model.max_growth, model.blocks, model.dropout,
    model.residual_dropout, model.log_energy, model.activation, model.slope, model.norm_eps, model.norm_momentum,
    model.head_norm]
  single: [seed, aggregate, ensemble.size, ensemble.seeds, mc_dropout.passes, evidential.kl_weight, evidential.anneal_fraction,
    evidential.logit_scale, variational.prior_std, variational.initial_std, variational.kl_weight, variational.passes,
    task, method, output, data.path, data.val_fraction, data.test_fraction, data.calibration_fraction,
    data.min_val_events, data.max_train_events, data.split_seed, data.leave_out, data.batch_size, data.test_batch_size,
    data.augment, data.num_workers, data.cache, data.cache_workers, data.products.energy, data.products.semantic,
    data.products.clusters, data.products.particles, data.products.semantic_scheme, optim.algorithm, optim.lr,
    optim.weight_decay, optim.warmup_fraction, optim.patience, trainer.accelerator, trainer.devices, trainer.num_nodes,
    trainer.strategy, trainer.precision, trainer.max_epochs, trainer.max_steps, trainer.limit_train_batches,
    trainer.accumulate_grad_batches, trainer.gradient_clip_val, trainer.deterministic, calibration.scaling,
    conformal.level, conformal.score, conformal.per_class, shift.rotation_deg, shift.recombination_cm_per_mev,
    shift.lifetime_ms, shift.diffusion_mm, shift.energy_scale, shift.noise_mev, shift.threshold_mev, shift.dead_fraction,
    shift.pitch_mm, shift.seed, ood.path, ood.items, duq.passes, duq.items, duq.events, duq.centre, duq.signal,
    duq.fractions, duq.efficiencies, duq.edges, duq.rates, duq.angles, launch.threads, launch.parallel,
    slurm.partition, slurm.account, slurm.minutes, slurm.memory_gb, slurm.options, slurm.setup, slurm.wait,
    report.enabled, report.target_accuracy, wandb.mode, wandb.project, wandb.entity, wandb.group, wandb.timeout,
    image.context, image.always_cut_out, image.min_voxels, image.axis, model.engine, model.depth, model.filters,
    model.max_growth, model.blocks, model.dropout, model.residual_dropout, model.log_energy, model.activation,
    model.slope, model.norm_eps, model.norm_momentum, model.pooling, model.head_width]
