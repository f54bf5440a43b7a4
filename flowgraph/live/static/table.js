var k=`:host { display: block; min-width: 0; }
.card {
  display: flex; flex-direction: column; height: 100%; overflow: hidden; isolation: isolate;
  background: var(--card); border: 1px solid var(--line); border-radius: 10px;
}
header { display: flex; align-items: center; gap: 10px; flex: none; height: 38px; padding: 0 12px 0 14px; }
h2 { margin: 0; font-size: 13px; font-weight: 600; flex: none; max-width: 60%; }
.note { flex: 1; color: var(--muted); font-size: 11.5px; }
h2, .note, .cut { min-width: 0; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.body { position: relative; flex: 1 1 auto; min-height: 0; }
.message { margin: auto; padding: 18px 14px 26px; color: var(--muted); text-align: center; }
.tip {
  position: absolute; z-index: 1100; max-width: 280px; padding: 7px 10px; pointer-events: none;
  background: var(--raised); border: 1px solid var(--edge); border-radius: 7px; box-shadow: var(--shadow);
  font-size: 12px; overflow-wrap: anywhere;
}
.tip > div { display: flex; justify-content: space-between; gap: 16px; }
.tip > div > :first-child { color: var(--muted); flex: none; max-width: 60%; }
`;function n(e,...t){let[r,...c]=e.split("."),a=document.createElement(r||"div");return a.classList.add(...c),a.append(...t.filter(i=>i||i===0)),a}function x(e,t){e.textContent!==t&&(e.textContent=t)}function v(e,t,r){for(;e.children.length>t;)e.lastChild.remove();for(;e.children.length<t;)e.append(r());return[...e.children]}function M(e){let t=new CSSStyleSheet;return t.replaceSync(e),t}var S=`[data-theme] {
  color-scheme: light;
  --page: #f3f5f8; --card: #fff; --raised: #f6f8fb; --line: #e1e6ed; --edge: #c3ccd8;
  --text: #17202c; --muted: #617083;
  --accent: #2563eb; --good: #059669; --warn: #d97706; --bad: #e11d48; --violet: #7c3aed; --cyan: #0891b2;
  --sea: #f7f9fc; --land: #e9eef5; --border: #fff; --high: #4a86ee; --low: #f0648a;
  --truck: #c2410c; --shadow: 0 2px 10px #17202c1f;
  --mono: ui-monospace, "SF Mono", "JetBrains Mono", Menlo, Consolas, monospace;
  color: var(--text);
  font: 13px/1.4 Inter, system-ui, -apple-system, "Segoe UI", sans-serif;
  font-variant-numeric: tabular-nums;
}
[data-theme="dark"] {
  color-scheme: dark;
  --page: #0a0e14; --card: #11171f; --raised: #18202b; --line: #222c39; --edge: #3a4859;
  --text: #e6ebf2; --muted: #8b99ab;
  --accent: #5b9bff; --good: #34d399; --warn: #fbbf24; --bad: #fb7185; --violet: #a78bfa; --cyan: #22d3ee;
  --sea: #0d1219; --land: #18222f; --border: #0b1017; --high: #2f6fe0; --low: #b83260;
  --truck: #fcc24b; --shadow: 0 2px 12px #0009;
}
* { box-sizing: border-box; scrollbar-width: thin; scrollbar-color: var(--edge) transparent; }
[hidden] { display: none !important; }
button {
  font: inherit; font-size: 11.5px; color: var(--muted); background: var(--card); cursor: pointer;
  border: 1px solid var(--line); border-radius: 6px; padding: 2px 8px;
}
button:hover { color: var(--text); border-color: var(--edge); }
button[aria-pressed="true"] { color: var(--accent); border-color: var(--accent); }
.status { display: inline-flex; align-items: center; gap: 6px; color: var(--muted); font-weight: 500; }
.status::before { content: ""; width: 7px; height: 7px; border-radius: 50%; background: currentColor; }
.status.running { color: var(--good); }
.status.failed, .status.disconnected { color: var(--bad); }
`;var z=matchMedia("(prefers-color-scheme: dark)");function y(){let{jpThemeLight:e,vscodeThemeKind:t,theme:r}=document.body.dataset;return e?e==="true"?"light":"dark":t?t.includes("light")?"light":"dark":r??(z.matches?"dark":"light")}function C(e,t,r=()=>{}){let c=()=>{e.dataset.theme!==y()&&(e.dataset.theme=y(),r())};e.dataset.theme=y();let a=new MutationObserver(c);a.observe(document.body,{attributes:!0}),z.addEventListener("change",c,{signal:t}),t?.addEventListener("abort",()=>a.disconnect())}var O=700;function N(e,t){let r=[S,k,e].map(M);function c(i,h){let[l,f,s,u]=[n("h2"),n("span.note"),n(".body"),n("p.message")],m=n("header",l,f,n("slot")),p=n(".card",m,s,u),b=i.attachShadow({mode:"open"});b.adoptedStyleSheets=r,b.append(p);let d={header:m,body:s,signal:h,label(o,w){x(l,o),x(f,w)},say(o){x(u,o||""),[s.hidden,u.hidden]=[!!o,!o]},colour:o=>getComputedStyle(p).getPropertyValue(`--${o}`).trim(),onTheme(){},onResize(o){let w=new ResizeObserver(()=>s.clientWidth&&o());w.observe(s),h.addEventListener("abort",()=>w.disconnect())}};d.say(),C(p,h,()=>d.onTheme());let g=t(d);return o=>o.kind==="problem"?d.say(o.text):g(o)}function a({model:i,el:h}){let l=new AbortController,f=n(".flowgraph");h.append(f,n("style",`.${i.get("still")} { display: none; }`));let s=[],u,m,p,b=()=>{if(!l.signal.aborted){if(!f.isConnected)return void setTimeout(requestAnimationFrame,100,b);m=null,u??=c(f,l.signal);for(let g of[0,1,2]){let o=i.get(`feed${g}`);o?.byteLength&&o!==s[g]&&u(JSON.parse(new TextDecoder().decode(o))),s[g]=o}p??=setTimeout(()=>{p=null,l.signal.aborted||i.send(i.get("frame"))},O)}},d=()=>m??=requestAnimationFrame(b);return i.on("change:frame",d),d(),()=>l.abort()}return{mount:c,render:a}}var U=new Intl.NumberFormat("en",{notation:"compact",maximumSignificantDigits:3}),j=[];function $(e,t=0){if(t>8||Math.abs(e)>=1e15)return e.toPrecision(4);let r={minimumFractionDigits:t,maximumFractionDigits:t};return(j[t]??=new Intl.NumberFormat("en",r)).format(e).replace("-","\u2212")}function E(e,t=3){let r=e.filter(a=>typeof a=="number");if(r.every(Number.isInteger))return 0;let c=r.reduce((a,i)=>Math.max(a,Math.abs(i)),0);return Math.max(c<1e5?1:0,t-1-Math.floor(Math.log10(c)))}var F=`.body { overflow: auto; max-height: var(--tallest, 290px); }
table { width: 100%; border-collapse: separate; border-spacing: 0; font-size: 12px; }
th, td {
  max-width: 38em; height: 25px; padding: 0 8px; text-align: left;
  overflow: hidden; text-overflow: ellipsis; white-space: nowrap;
}
th { position: sticky; top: 0; background: var(--raised); color: var(--muted); font-size: 11px; font-weight: 500; }
tr + tr td { border-top: 1px solid var(--line); }
tr > :first-child { padding-left: 14px; }
tr > :last-child { padding-right: 14px; }
tbody tr:hover { background: var(--raised); }
.number { text-align: right; }
.null { color: var(--muted); font-style: italic; }
`;var D=/(^|_)(lon|lng|lat|longitude|latitude)$/i,Z=N(F,e=>{let[t,r]=[n("tr"),n("tbody")];return e.body.append(n("table",n("thead",t),r)),({title:c,note:a,columns:i})=>{let h=i[0]?.cells.length??0;e.label(c,a),e.say(h?"":"No rows yet");let l=v(t,i.length,()=>n("th")),f=v(r,h,()=>n("tr")).map(s=>v(s,i.length,()=>n("td")));i.forEach(({name:s,isNumber:u,cells:m},p)=>{let b=D.test(s)?5:E(m,4);x(l[p],s),l[p].className=u?"number":"",m.forEach((d,g)=>{let o=f[g][p];x(o,typeof d=="number"?$(d,b):d??"NULL"),o.title=d??"",o.className=`${l[p].className} ${d===null?"null":""}`})})}});export{Z as default};
