// RUN: qjit-opt %s -p simplify | filecheck %s

// The Hadamards cancel across a gate on another wire, and then the rotations meet.
// CHECK-LABEL: @neighbours
// CHECK: %[[SUM:.*]] = arith.subf %x, %y
// CHECK-NEXT: "quantum.gate"(%q, %[[SUM]], %{{.*}}) {gate = "RX"}
// CHECK-NOT: "Hadamard"
func.func @neighbours(%x: f64, %y: f64) -> tensor<4xcomplex<f64>> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %q = "quantum.alloc"() {qubits = 2, passes = "cancel_inverses merge_rotations"} : () -> !quantum.register
  "quantum.gate"(%q, %x, %zero) {gate = "RX"} : (!quantum.register, f64, i64) -> ()
  "quantum.gate"(%q, %zero) {gate = "Hadamard"} : (!quantum.register, i64) -> ()
  "quantum.gate"(%q, %one) {gate = "S"} : (!quantum.register, i64) -> ()
  "quantum.gate"(%q, %zero) {gate = "Hadamard"} : (!quantum.register, i64) -> ()
  "quantum.gate"(%q, %y, %zero) {gate = "RX", adjoint = true} : (!quantum.register, f64, i64) -> ()
  %state = "quantum.state"(%q) : (!quantum.register) -> tensor<4xcomplex<f64>>
  return %state : tensor<4xcomplex<f64>>
}

// Hadamards leave a loop, and an option reaches its pass.
// CHECK-LABEL: @turns
// CHECK: gate = "PauliRot", word = "X"
// CHECK: scf.for
// CHECK-NEXT: gate = "PauliRot", word = "Z"
// CHECK-NEXT: gate = "GlobalPhase"
// CHECK-NEXT: }
func.func @turns(%n: index) -> tensor<2xcomplex<f64>> {
  %zero = arith.constant 0 : i64
  %start = arith.constant 0 : index
  %step = arith.constant 1 : index
  %q = "quantum.alloc"() {qubits = 1, passes = "cancel_inverses commute_ppr{max_pauli_size=1}"} : () -> !quantum.register
  scf.for %i = %start to %n step %step {
    "quantum.gate"(%q, %zero) {gate = "Hadamard"} : (!quantum.register, i64) -> ()
    "quantum.gate"(%q, %zero) {gate = "T"} : (!quantum.register, i64) -> ()
    "quantum.gate"(%q, %zero) {gate = "Hadamard"} : (!quantum.register, i64) -> ()
  }
  %state = "quantum.state"(%q) : (!quantum.register) -> tensor<2xcomplex<f64>>
  return %state : tensor<2xcomplex<f64>>
}

// A wire known only at run time may be the same one, and a scope changes what a gate does.
// CHECK-LABEL: @barriers
// CHECK-COUNT-3: gate = "PauliX"
func.func @barriers(%wire: i64) -> tensor<4xcomplex<f64>> {
  %zero = arith.constant 0 : i64
  %one = arith.constant dense<1> : tensor<1xi64>
  %q = "quantum.alloc"() {qubits = 2, passes = "cancel_inverses"} : () -> !quantum.register
  "quantum.gate"(%q, %zero) {gate = "PauliX"} : (!quantum.register, i64) -> ()
  "quantum.gate"(%q, %wire) {gate = "S"} : (!quantum.register, i64) -> ()
  "quantum.gate"(%q, %zero) {gate = "PauliX"} : (!quantum.register, i64) -> ()
  "quantum.control"(%q, %one, %one) : (!quantum.register, tensor<1xi64>, tensor<1xi64>) -> ()
  "quantum.gate"(%q, %zero) {gate = "PauliX"} : (!quantum.register, i64) -> ()
  "quantum.end_control"(%q) : (!quantum.register) -> ()
  %state = "quantum.state"(%q) : (!quantum.register) -> tensor<4xcomplex<f64>>
  return %state : tensor<4xcomplex<f64>>
}

// Eight gates on fixed wires become one table, and the gate on an unknown wire stays after it.
// CHECK-LABEL: @table
// CHECK-NOT: "quantum.gate"(
// CHECK: "quantum.gates"{{.*}}wires = dense<[0, 1, 0, 1, 0, 1, 0, 1, 0]>
// CHECK-NEXT: "quantum.gate"(%q, %wire)
func.func @table(%x: f64, %wire: i64) -> tensor<4xcomplex<f64>> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %half = arith.constant 0.5 : f64
  %q = "quantum.alloc"() {qubits = 2} : () -> !quantum.register
  "quantum.gate"(%q, %x, %zero) {gate = "RX"} : (!quantum.register, f64, i64) -> ()
  "quantum.gate"(%q, %half, %one) {gate = "RY"} : (!quantum.register, f64, i64) -> ()
  "quantum.gate"(%q, %zero, %one) {gate = "CNOT"} : (!quantum.register, i64, i64) -> ()
  "quantum.gate"(%q, %zero) {gate = "T"} : (!quantum.register, i64) -> ()
  "quantum.gate"(%q, %one) {gate = "T"} : (!quantum.register, i64) -> ()
  "quantum.gate"(%q, %x, %zero) {gate = "RZ"} : (!quantum.register, f64, i64) -> ()
  "quantum.gate"(%q, %one) {gate = "SX"} : (!quantum.register, i64) -> ()
  "quantum.gate"(%q, %zero) {gate = "S"} : (!quantum.register, i64) -> ()
  "quantum.gate"(%q, %wire) {gate = "S"} : (!quantum.register, i64) -> ()
  %state = "quantum.state"(%q) : (!quantum.register) -> tensor<4xcomplex<f64>>
  return %state : tensor<4xcomplex<f64>>
}

// A pass reaches the gates of a table, and those of a function that is given the register.
// CHECK-LABEL: @packed
// CHECK-NOT: "quantum.gates"
// CHECK: gate = "S"
// CHECK-NOT: "quantum.gate"
// CHECK-LABEL: @twice
// CHECK-NOT: "quantum.gate"
func.func @packed() -> tensor<2xcomplex<f64>> {
  %q = "quantum.alloc"() {qubits = 1, passes = "cancel_inverses"} : () -> !quantum.register
  "quantum.gates"(%q) {
    headers = dense<[[2, 1, 0, 0, 2, 0, 0, -1], [2, 1, 0, 0, 2, 0, 0, -1], [6, 1, 0, 0, 2, 0, 0, -1]]> : tensor<3x8xi64>,
    wires = dense<[0, 0, 0]> : tensor<3xi64>
  } : (!quantum.register) -> ()
  func.call @twice(%q) : (!quantum.register) -> ()
  %state = "quantum.state"(%q) : (!quantum.register) -> tensor<2xcomplex<f64>>
  return %state : tensor<2xcomplex<f64>>
}
func.func private @twice(%q: !quantum.register) {
  %zero = arith.constant 0 : i64
  "quantum.gate"(%q, %zero) {gate = "Hadamard"} : (!quantum.register, i64) -> ()
  "quantum.gate"(%q, %zero) {gate = "Hadamard"} : (!quantum.register, i64) -> ()
  return
}
